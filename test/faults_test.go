package test

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
	"github.com/walfeed/walfeed/test/internal/rig"
)

// This file has what the tests of faults share. Their table t has only an id, and bulk has rows that do not compress.

// everPatient keeps a server from dropping a client that has stopped reading, so a shutdown that waits for one never ends.
var everPatient = pgtest.Setting("wal_sender_timeout", "0")

// newFaultFeed makes the two tables, and then a feed that checkpoints often.
func newFaultFeed(t *testing.T, s *pgtest.Server, flags ...string) *rig.Feed {
	t.Helper()
	s.Exec(t, "postgres", "create table if not exists t (id int primary key)", "create table if not exists bulk (id serial primary key, note text)")
	return rig.New(t, s, "postgres", append([]string{"--checkpoint-interval", "50ms"}, flags...)...).OnCores(4)
}

// commitRows commits each row of t by itself.
func commitRows(t *testing.T, s *pgtest.Server, ids ...int) {
	t.Helper()
	for _, id := range ids {
		s.Exec(t, "postgres", fmt.Sprintf("insert into t values (%d)", id))
	}
}

func awaitRow(p *rig.Process, path string, id int) {
	awaitLines(p, path, fmt.Sprintf(`"table":"t","new":{"id":%d}}`+"\n"+`{"op":"commit"`, id), 1)
}

// commitBulk adds about so many MiB to the feed, in transactions of 64 KiB.
func commitBulk(t *testing.T, s *pgtest.Server, mib int) {
	t.Helper()
	s.Exec(t, "postgres", fmt.Sprintf(`do $$ begin for i in 1..%d loop
		insert into bulk (note) select (select string_agg(encode(sha512((random() + g + h)::text::bytea), 'hex'), '') from generate_series(1, 8) h)
		from generate_series(1, 64) g; commit; end loop; end $$`, 16*mib))
}

// wantBulk checks that the events insert each row of bulk once, in order.
func wantBulk(t *testing.T, s *pgtest.Server, events []rig.Event) {
	t.Helper()
	rows := 0
	for _, e := range events {
		if e.Table != "bulk" || e.New == nil {
			continue
		}
		if rows++; e.New.Get("id") != fmt.Sprint(rows) {
			t.Fatalf("row %d of bulk is due, not %.200s", rows, e.Line)
		}
	}
	if want := s.Value(t, "postgres", "select count(*) from bulk"); fmt.Sprint(rows) != want {
		t.Errorf("the feed has %d rows of bulk, want %s", rows, want)
	}
}

func fileEvents(t *testing.T, path string) []rig.Event {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return rig.Events(t, content)
}

type serviceStatus struct {
	Ready         bool
	Reason, Epoch string
	Source        struct{ Timeline, Reconnects int }
	Positions     struct{ Durable pg.LSN }
	Transactions  struct{ Open int }
	Feed          struct {
		Start, End pg.LSN
		Bytes      int64
	}
}

func askStatus(t *testing.T, p *rig.Process) (status serviceStatus) {
	t.Helper()
	must(t, json.Unmarshal(p.Get("/v1/status"), &status))
	return status
}

func awaitReason(t *testing.T, p *rig.Process, text string) {
	t.Helper()
	p.Await(fmt.Sprintf("%q in the status", text), func() bool { return strings.Contains(askStatus(t, p).Reason, text) })
}

// awaitSlot waits until the slot has let go of all the WAL that there is now.
func awaitSlot(t *testing.T, f *rig.Feed, p *rig.Process) {
	t.Helper()
	end := f.Server.FlushLSN(t)
	rig.Mark(t, f.Server, "template1") // the flush position may be inside a record
	p.Await("the slot to pass "+end.String(), func() bool { return f.SlotLSN() >= end })
}

// storedPosition returns how far a stopped feed has decoded. A stop that is slow leaves the slot short of that.
func storedPosition(t *testing.T, f *rig.Feed) string {
	t.Helper()
	p := f.Spawn("init").Succeeds()
	at := regexp.MustCompile(`"at":"([^"]+)"`).FindStringSubmatch(p.Log())
	if at == nil {
		t.Fatalf("init names no position: %s", p)
	}
	return at[1]
}

func awaitNoStream(t *testing.T, s *pgtest.Server) {
	t.Helper()
	s.WaitUntil(t, "postgres", "select count(*) = 0 from pg_stat_replication where usename = $1", pgtest.FeedUser)
}

// awaitStandbys waits until so many standbys stream from a server. One that has just started may not have connected.
func awaitStandbys(t *testing.T, s *pgtest.Server, count int) {
	t.Helper()
	s.WaitUntil(t, "postgres", `select count(*) = $1 from pg_stat_replication
		where usename = $2 and state = 'streaming' and flush_lsn is not null`, count, pgtest.Superuser)
}

func slotCount(t *testing.T, s *pgtest.Server) string {
	t.Helper()
	return s.Value(t, "postgres", "select count(*) from pg_replication_slots")
}

// signalEnds sends a signal to a running process, and waits for the exit.
func signalEnds(t *testing.T, p *rig.Process, signal syscall.Signal) *rig.Process {
	t.Helper()
	if p.Exited() {
		t.Fatalf("exited by itself: %s", p)
	}
	p.Signal(signal)
	p.ExitCode()
	return p
}

// flakyHook is a [hookReceiver] that answers 503 while it is down.
type flakyHook struct {
	*hookReceiver
	down atomic.Bool
}

func startFlakyHook(t *testing.T) *flakyHook {
	h := &flakyHook{hookReceiver: startHookReceiver(t)}
	target, err := url.Parse(h.url)
	must(t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.down.Load() {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	h.url = front.URL + "/changes"
	return h
}

// sinkSettings writes a configuration file with the sinks, which are TOML inline tables.
func sinkSettings(t *testing.T, sinks ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "walfeed.toml")
	must(t, os.WriteFile(path, []byte("sink = ["+strings.Join(sinks, ", ")+"]"), 0o600))
	return path
}

// serveSinks is [rig.Feed.Serve] with [sinkSettings].
func serveSinks(t *testing.T, f *rig.Feed, sinks ...string) *rig.Process {
	t.Helper()
	addr := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort())
	p := f.Spawn("run", append([]string{"--config", sinkSettings(t, sinks...), "--listen", addr}, f.Flags...)...)
	p.Addr = addr
	p.AwaitReady()
	awaitSinks(t, p, "to stream", sinkIs("streaming"), "")
	return p
}

func sinkIs(state string) func(listedSink) bool {
	return func(s listedSink) bool { return s.State == state }
}

// folderSizes returns the size of each file below a folder, which may be in use.
func folderSizes(dir string) map[string]int64 {
	sizes := map[string]int64{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				sizes[path] = info.Size()
			}
		}
		return nil
	})
	return sizes
}

func folderBytes(dir string) (total int64) {
	for size := range maps.Values(folderSizes(dir)) {
		total += size
	}
	return total
}
