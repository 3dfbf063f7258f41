# Prometheus alert rules for walfeed. WalfeedDown expects the scrape job to be called walfeed.
groups:
  - name: walfeed
    rules:
      - alert: WalfeedDown
        expr: up{job="walfeed"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "walfeed at {{ $labels.instance }} is down, and its slot holds all new WAL: start it, or run walfeed drop."

      - alert: WalfeedNotStreaming
        expr: walfeed_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "walfeed at {{ $labels.instance }} is not reading WAL: walfeed status says why."

      # Keep this well below max_slot_wal_keep_size and the server's free space.
      - alert: WalfeedSlotHoldsWAL
        expr: walfeed_slot_held_bytes > 5 * 1024 * 1024 * 1024
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The slot of walfeed at {{ $labels.instance }} holds {{ $value | humanize1024 }}B of WAL on the server."

      - alert: WalfeedBehind
        expr: walfeed_lag_seconds > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "walfeed at {{ $labels.instance }} decodes {{ $value | humanizeDuration }} behind the server."

      - alert: WalfeedReconnecting
        expr: increase(walfeed_source_reconnects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "walfeed at {{ $labels.instance }} keeps losing its connection to the server."

      - alert: WalfeedSinkStopped
        expr: walfeed_sink_state{state=~"stopped|detached"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The sink {{ $labels.sink }} is {{ $labels.state }}: walfeed sink list says why, and how to go on."

      # A sink that retries passes through other states, so look at what it achieves.
      - alert: WalfeedSinkFailing
        expr: increase(walfeed_sink_errors_total[5m]) > 0 and delta(walfeed_sink_position_bytes[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} fails and gets no further: walfeed sink list has its last error."

      - alert: WalfeedSinkBehind
        expr: walfeed_sink_lag_seconds > 300 unless ignoring (state) walfeed_sink_state{state=~"copying|idle|stopped|detached"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind."
