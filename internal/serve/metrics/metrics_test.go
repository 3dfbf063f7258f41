package metrics

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/serve/status"
)

func example() status.Status {
	now := status.Status{State: "CONSISTENT", Ready: true, Records: &status.Records{}}
	now.Records[10][status.RouteDecoded] = status.Tally{Records: 3, Bytes: 300}
	now.Records[255][status.RouteSkipped] = status.Tally{Records: 1, Bytes: 24}
	now.Feed.MemoryReads, now.Feed.DiskReads = 9, 2
	now.Sinks = []status.Sink{
		{Name: "a", State: status.SinkCopying, Copy: &status.Copy{Rows: 5}},
		{Name: "b\"\n\\\xff", State: status.SinkStopped},
	}
	ago := func(delay time.Duration) pg.Timestamp { return -pg.Timestamp(delay.Microseconds()) }
	now.Sinks[0].Delays.Observe([]pg.Timestamp{ago(time.Millisecond), ago(2 * time.Hour), ago(time.Millisecond)}, 0)
	return now
}

func scrape(t *testing.T, read func() status.Status) string {
	t.Helper()
	response := httptest.NewRecorder()
	Handler(read).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		t.Fatal(response.Body)
	}
	return response.Body.String()
}

func TestLint(t *testing.T) {
	if problems, err := testutil.CollectAndLint(newCollector(example)); err != nil || len(problems) > 0 {
		t.Fatal(problems, err)
	}
}

func TestValues(t *testing.T) {
	text := scrape(t, example)
	for _, want := range []string{
		`walfeed_ready 1`,
		`walfeed_state{state="FULL"} 0`,
		`walfeed_wal_records_total{resource_manager="Heap",route="decoded"} 3`,
		`walfeed_wal_bytes_total{resource_manager="custom255",route="skipped"} 24`,
		`walfeed_feed_reads_total{from="disk"} 2`,
		`walfeed_sink_copy_rows{sink="a"} 5`,
		`walfeed_sink_delivery_seconds_bucket{sink="a",le="0.0005"} 0`,
		`walfeed_sink_delivery_seconds_bucket{sink="a",le="3600"} 2`,
		`walfeed_sink_delivery_seconds_count{sink="a"} 3`,
		`walfeed_sink_state{sink="b\"\n\\` + "\uFFFD" + `",state="stopped"} 1`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("missing: %s", want)
		}
	}
	if n := strings.Count(text, "walfeed_wal_records_total{"); n != 2 {
		t.Errorf("%d series of records, want only the 2 that were seen", n)
	}
	if text := scrape(t, func() status.Status { return status.Status{} }); !strings.Contains(text, "walfeed_ready 0") {
		t.Error("a service that is starting does not say that it is not ready")
	}
}

func TestFiguresOfAnUnreachableServerAreNoNumbers(t *testing.T) {
	text := scrape(t, func() status.Status {
		return status.Status{Source: status.Source{HeldBytes: 5, UnreachableSince: time.Now()}, Lag: status.Lag{Unknown: true}}
	})
	for _, want := range []string{"walfeed_source_reachable 0", "walfeed_slot_held_bytes NaN", "walfeed_lag_bytes NaN", "walfeed_lag_seconds NaN"} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("missing: %s", want)
		}
	}
}

func TestRulesAndDocsUseTheseNames(t *testing.T) {
	names := func(text string) map[string]bool {
		found := map[string]bool{}
		for _, name := range regexp.MustCompile(`walfeed_[a-z_]+`).FindAllString(text, -1) {
			found[name] = true
		}
		return found
	}
	read := func(path string) map[string]bool {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return names(string(content))
	}
	served := names(strings.Join(regexp.MustCompile(`# TYPE .*`).FindAllString(scrape(t, example), -1), "\n"))
	documented := read("../../../docs/monitoring.md")
	for name := range served {
		if !documented[name] {
			t.Errorf("%s is not documented", name)
		}
	}
	for name := range read("../../../packaging/alerts.yml") {
		if !served[name] {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}

func BenchmarkScrape(b *testing.B) {
	handler, request := Handler(example), httptest.NewRequest(http.MethodGet, "/metrics", nil)
	for b.Loop() {
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}
