rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an outage alerts, and a restart does not
    interval: 1m
    input_series:
      - {series: 'up{job="walfeed", instance="a"}', values: 1 0 1 1 0+0x5}
      - {series: 'up{job="other", instance="b"}', values: 0+0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: WalfeedDown}
      - eval_time: 7m
        alertname: WalfeedDown
        exp_alerts:
          - exp_labels: {severity: critical, job: walfeed, instance: a}
            exp_annotations: {summary: "walfeed at a is down, and its slot holds all new WAL: start it, or run walfeed drop."}

  - name: a paused stream holds more and more WAL
    interval: 1m
    input_series:
      - {series: 'walfeed_ready{instance="a"}', values: 1 0+0x20}
      - {series: 'walfeed_slot_held_bytes{instance="a"}', values: 0+1073741824x20}
      - {series: 'walfeed_lag_seconds{instance="a"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: WalfeedNotStreaming}
      - {eval_time: 8m, alertname: WalfeedSlotHoldsWAL}
      - {eval_time: 8m, alertname: WalfeedBehind}
      - eval_time: 6m
        alertname: WalfeedNotStreaming
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "walfeed at a is not reading WAL: walfeed status says why."}
      - eval_time: 12m
        alertname: WalfeedSlotHoldsWAL
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The slot of walfeed at a holds 12GiB of WAL on the server."}
      - eval_time: 15m
        alertname: WalfeedBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "walfeed at a decodes 15m 0s behind the server."}

  - name: one reconnect is no news, and one a minute is
    interval: 1m
    input_series:
      - {series: 'walfeed_source_reconnects_total{instance="a"}', values: 0+1x20}
      - {series: 'walfeed_source_reconnects_total{instance="b"}', values: 0+0x10 1+0x10}
    alert_rule_test:
      - eval_time: 15m
        alertname: WalfeedReconnecting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "walfeed at a keeps losing its connection to the server."}

  - name: a stopped sink alerts once, and a copy does not count as lag
    interval: 1m
    input_series:
      - {series: 'walfeed_sink_state{sink="refused", state="stopped"}', values: 1+0x20}
      - {series: 'walfeed_sink_state{sink="new", state="copying"}', values: 1+0x20}
      - {series: 'walfeed_sink_state{sink="slow", state="streaming"}', values: 1+0x20}
      - {series: 'walfeed_sink_state{sink="slow", state="stopped"}', values: 0+0x20}
      - {series: 'walfeed_sink_state{sink="slow", state="copying"}', values: 0+0x20}
      - {series: 'walfeed_sink_lag_seconds{sink="refused"}', values: 600+0x20}
      - {series: 'walfeed_sink_lag_seconds{sink="new"}', values: 600+0x20}
      - {series: 'walfeed_sink_lag_seconds{sink="slow"}', values: 600+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WalfeedSinkStopped
        exp_alerts:
          - exp_labels: {severity: critical, sink: refused, state: stopped}
            exp_annotations: {summary: "The sink refused is stopped: walfeed sink list says why, and how to go on."}
      - eval_time: 15m
        alertname: WalfeedSinkBehind
        exp_alerts:
          - exp_labels: {severity: warning, sink: slow}
            exp_annotations: {summary: "The sink slow is 10m 0s behind."}

  - name: errors alert only when the sink gets no further
    interval: 1m
    input_series:
      - {series: 'walfeed_sink_errors_total{sink="dead"}', values: 0+2x20}
      - {series: 'walfeed_sink_position_bytes{sink="dead"}', values: 100+0x20}
      - {series: 'walfeed_sink_errors_total{sink="flaky"}', values: 0+2x20}
      - {series: 'walfeed_sink_position_bytes{sink="flaky"}', values: 100+100x20}
      - {series: 'walfeed_sink_errors_total{sink="quiet"}', values: 3+0x20}
      - {series: 'walfeed_sink_position_bytes{sink="quiet"}', values: 100+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WalfeedSinkFailing
        exp_alerts:
          - exp_labels: {severity: warning, sink: dead}
            exp_annotations: {summary: "The sink dead fails and gets no further: walfeed sink list has its last error."}
