package rig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

// Feed is a data folder, a slot and a file sink for one database. A test may change its fields between runs.
type Feed struct {
	Server  *pgtest.Server
	DB      string
	Source  string   // --source, as the role with the least privileges
	Slot    string   // --slot
	DataDir string   // --data-dir, which does not exist at first
	Out     string   // the file sink's path
	Mode    []string // --mode and its flags, given to every command
	Flags   []string // given to every run
	Env     []string // added to the environment

	tb testing.TB
}

var feeds atomic.Int64

// New names a feed without starting anything. Its slot is dropped when the test ends.
//
// A run gets the file sink, --start oldest and --listen off, each unless these flags or the run's own name that flag.
func New(tb testing.TB, s *pgtest.Server, db string, flags ...string) *Feed {
	tb.Helper()
	// The build takes minutes, which must not fall between two steps of a test.
	_, err := Binary()
	check(tb, err)
	dir := tb.TempDir()
	f := &Feed{
		Server: s, DB: db, Source: s.URL(pgtest.FeedUser, db), Slot: fmt.Sprintf("feed%d", feeds.Add(1)),
		DataDir: filepath.Join(dir, "data"), Out: filepath.Join(dir, "feed.jsonl"), Flags: flags, tb: tb,
	}
	tb.Cleanup(func() {
		// Only to spare a shared server's disk: the server may well be stopped by now.
		_, _ = f.Server.Query("postgres",
			"select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1", f.Slot)
	})
	return f
}

// Logical makes the feed use the logical mode with these flags. Without --publication it connects as the superuser.
func (f *Feed) Logical(flags ...string) *Feed {
	f.Mode = append([]string{"--mode", "logical"}, flags...)
	if !slices.Contains(flags, "--publication") {
		f.Source = f.Server.URL(pgtest.Superuser, f.DB)
	}
	return f
}

// OnCores makes the feed work as it would on a machine with so many cores. From four on, it prints rows ahead.
func (f *Feed) OnCores(count int) *Feed {
	f.Env = append(f.Env, fmt.Sprint("GOMAXPROCS=", count))
	return f
}

// Spawn starts a verb, such as "check" or "sink list", with --source, --data-dir and --slot.
func (f *Feed) Spawn(verb string, args ...string) *Process {
	f.tb.Helper()
	place := []string{"--source", f.Source, "--data-dir", f.DataDir, "--slot", f.Slot}
	cmd := Command(f.tb, slices.Concat(strings.Fields(verb), place, f.Mode, args)...)
	cmd.Env = append(cmd.Env, f.Env...)
	p := Launch(f.tb, cmd)
	p.dataDir = f.DataDir
	return p
}

// Init runs walfeed init to its end.
func (f *Feed) Init() *Feed {
	f.tb.Helper()
	f.Spawn("init").Succeeds()
	return f
}

// Start starts walfeed run in the background.
func (f *Feed) Start(flags ...string) *Process {
	f.tb.Helper()
	flags = slices.Concat(f.Flags, flags)
	for _, usual := range [][]string{{"--sink", "file:" + f.Out}, {"--start", "oldest"}, {"--listen", "off"}} {
		if !slices.Contains(flags, usual[0]) {
			flags = append(flags, usual...)
		}
	}
	return f.Spawn("run", flags...)
}

// Serve is [Feed.Start] with HTTP on a free port. It returns once walfeed is ready.
func (f *Feed) Serve(flags ...string) *Process {
	f.tb.Helper()
	addr := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort())
	p := f.Start(append(slices.Clip(flags), "--listen", addr)...)
	p.Addr = addr
	p.AwaitReady()
	return p
}

// RunUntil runs walfeed with --until-lsn, to its end.
func (f *Feed) RunUntil(end pg.LSN, flags ...string) *Process {
	f.tb.Helper()
	return f.Start(append(slices.Clip(flags), "--until-lsn", end.String())...).Succeeds()
}

// CatchUp runs walfeed until all that is committed by now, and returns that position.
func (f *Feed) CatchUp(flags ...string) pg.LSN {
	f.tb.Helper()
	end := Mark(f.tb, f.Server, f.DB)
	f.RunUntil(end, flags...)
	return end
}

// Bytes returns what the file sink holds.
func (f *Feed) Bytes() []byte {
	f.tb.Helper()
	content, err := os.ReadFile(f.Out)
	if !errors.Is(err, fs.ErrNotExist) {
		check(f.tb, err)
	}
	return content
}

// Events returns the file sink's events, which must be a well-formed feed with nothing repeated.
func (f *Feed) Events() []Event {
	f.tb.Helper()
	return Events(f.tb, f.Bytes())
}

// SlotLSN returns the position from which the slot holds WAL.
func (f *Feed) SlotLSN() pg.LSN {
	f.tb.Helper()
	lsn, err := pg.ParseLSN(f.Server.Value(f.tb, "postgres",
		"select restart_lsn from pg_replication_slots where slot_name = $1", f.Slot))
	check(f.tb, err)
	return lsn
}

// SameBytes fails the test at the first line in which two feeds differ.
func SameBytes(tb testing.TB, what string, want, got []byte) {
	tb.Helper()
	if bytes.Equal(want, got) {
		return
	}
	wants, gots := append(bytes.Split(want, []byte("\n")), nil), append(bytes.Split(got, []byte("\n")), nil)
	n := 0
	for n < min(len(wants), len(gots))-1 && bytes.Equal(wants[n], gots[n]) {
		n++
	}
	tb.Fatalf("%s differs at line %d:\nwant %.1000s\n got %.1000s", what, n+1, wants[n], gots[n])
}
