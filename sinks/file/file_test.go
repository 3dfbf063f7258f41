package file

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/sinktest"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func read(tb testing.TB, path string) []byte {
	tb.Helper()
	text, err := os.ReadFile(path)
	must(tb, err)
	return text
}

func TestSuite(t *testing.T) { runSuite(t, "") }

func TestSuiteWithRotation(t *testing.T) { runSuite(t, "64KiB") }

func runSuite(t *testing.T, rotate string) {
	sinktest.Run(t, func(t *testing.T) sinktest.Destination {
		path := filepath.Join(t.TempDir(), "feed.jsonl")
		var limit unix.Rlimit
		must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
		var shipped []byte
		return sinktest.Destination{
			Config:      rotating(path, rotate),
			ExactlyOnce: true,
			Events: func(yield func([]byte) bool) {
				shipped = ship(t, shipped, path)
				bytes.Lines(slices.Concat(shipped, read(t, path)))(yield)
			},
			// Like a full disk, the limit lets part of a write through.
			Down: func() {
				must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(len(read(t, path))) + 1000, Max: limit.Max}))
			},
			Up: func() { must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)) },
		}
	})
}

var (
	start = sinks.Position{SystemID: 1, Database: 2, Timeline: 1, LSN: 1}
	table = &sinks.Table{Schema: "public", Name: "t", Columns: []sinks.Column{{Number: 1, Name: "id", Type: "integer"}}}
)

func transaction(lsn sinks.LSN, rows int) []sinks.Event {
	events := []sinks.Event{{Op: sinks.OpBegin, LSN: lsn}}
	for i := range rows {
		events = append(events, sinks.Event{Op: sinks.OpInsert, LSN: lsn, Seq: uint64(i + 1), Table: table, New: fmt.Appendf(nil, `{"id":%d}`, i)})
	}
	return append(events, sinks.Event{Op: sinks.OpCommit, LSN: lsn})
}

func open(tb testing.TB, path string, format sinks.Format, saved sinks.Position) (sinks.Sink, sinks.Position, error) {
	s, err := newSink(sinks.Config{Name: "archive", URL: "file:" + path, Format: format})
	must(tb, err)
	tb.Cleanup(func() { must(tb, s.Close()) })
	at, err := s.Open(tb.Context(), saved)
	return s, at, err
}

// state is a whole file's length, and the position that goes with it.
type state struct {
	size int
	at   sinks.Position
}

// history writes units of each kind, committing after each, and returns the file and its states.
func history(t *testing.T, format sinks.Format) (path string, text []byte, states []state) {
	path = filepath.Join(t.TempDir(), "feed.jsonl")
	s, _, err := open(t, path, format, sinks.Position{})
	must(t, err)
	at := start
	for _, unit := range [][]sinks.Event{
		nil,
		transaction(10, 100),
		slices.Insert(transaction(20, 1), 1, sinks.Event{Op: sinks.OpMessage, LSN: 20, Message: &sinks.Message{Transactional: true, Content: []byte("\x00\n")}}),
		{{Op: sinks.OpMessage, LSN: 30, Message: &sinks.Message{Prefix: "p"}}},
		{
			{Op: sinks.OpSnapshotBegin, Copy: "c1", Table: table},
			{Op: sinks.OpRead, Copy: "c1", Seq: 1, Table: table, New: sinks.Row(`{"id":1}`)},
			{Op: sinks.OpSnapshotEnd, Copy: "c1", Seq: 1, Table: table},
		},
		transaction(40, 1),
	} {
		must(t, s.Write(t.Context(), unit))
		for _, e := range unit {
			at.LSN, at.Copy = max(at.LSN, e.LSN), max(at.Copy, e.Copy)
		}
		at, err = s.Commit(t.Context(), at)
		must(t, err)
		states = append(states, state{len(read(t, path)), at})
	}
	must(t, s.Close())
	return path, read(t, path), states
}

func wantRecovery(t *testing.T, path string, format sinks.Format, damaged []byte, saved sinks.Position, want state) {
	t.Helper()
	must(t, os.WriteFile(path, damaged, 0o600))
	s, at, err := open(t, path, format, saved)
	must(t, errors.Join(err, s.Close()))
	if got := read(t, path); at != want.at || !bytes.Equal(got, damaged[:want.size]) {
		t.Fatalf("of %d bytes, kept %d at %+v; want %+v", len(damaged), len(got), at, want)
	}
}

func lastWithin(states []state, size int) state {
	for _, s := range slices.Backward(states) {
		if s.size <= size {
			return s
		}
	}
	return state{}
}

func TestCrashAtAnyByteKeepsWholeUnits(t *testing.T) {
	path, text, states := history(t, sinks.FormatWalfeed)
	for size := states[1].size; size <= len(text); size++ {
		// Each recovery costs a sync, so the middles of lines are only sampled.
		if size%23 == 0 || bytes.IndexByte(text[size-3:min(size+1, len(text))], '\n') >= 0 {
			wantRecovery(t, path, sinks.FormatWalfeed, text[:size], states[size%2].at, lastWithin(states, size))
		}
	}
}

func TestPowerLossKeepsNothingAfterAHole(t *testing.T) {
	path, text, states := history(t, sinks.FormatWalfeed)
	for from := states[1].size; from < len(text); from += 29 {
		damaged := slices.Clone(text)
		clear(damaged[from:min(from+1+from%150, len(text))])
		wantRecovery(t, path, sinks.FormatWalfeed, damaged, states[1].at, lastWithin(states, from))
	}
	wantRecovery(t, path, sinks.FormatWalfeed, append(text, make([]byte, 1<<20)...), states[0].at, lastWithin(states, len(text)))
}

func TestDebeziumIsCutBackToTheMark(t *testing.T) {
	path, text, states := history(t, sinks.FormatDebezium)
	wantRecovery(t, path, sinks.FormatDebezium, text[:len(text)-5], states[1].at, states[1])
}

func wantHalt(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, sinks.ErrHalted) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v; want a halt that says %q", err, words)
	}
}

func TestAnotherFileIsRefusedUntouched(t *testing.T) {
	path, text, states := history(t, sinks.FormatWalfeed)
	saved := states[2]
	edited := func(at int) []byte { return slices.Concat(text[:at], []byte("#"), text[at+1:]) }
	for name, c := range map[string]struct {
		content []byte
		words   string
	}{
		"truncated":         {text[:saved.size-1], "was truncated"},
		"emptied":           {nil, "walfeed sink remove archive"},
		"another start":     {edited(20), "was replaced"},
		"another end":       {edited(saved.size - 20), "was replaced"},
		"text added":        {slices.Concat(text, []byte("hello\n")), fmt.Sprint("at byte ", len(text))},
		"a word added":      {slices.Concat(text, []byte("hello")), "did not write"},
		"JSON added":        {slices.Concat(text, []byte(`{"op":"mine"}`+"\n")), "did not write"},
		"added to a tear":   {slices.Concat(text[:len(text)-9], []byte("hello\n")), "did not write"},
		"added past a hole": {slices.Concat(text, []byte("\x00\x00\nhello\n")), "did not write"},
		"doubled":           {slices.Concat(text, text), "did not write"},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, os.WriteFile(path, c.content, 0o600))
			s, _, err := open(t, path, sinks.FormatWalfeed, saved.at)
			wantHalt(t, err, c.words)
			if must(t, s.Close()); !bytes.Equal(read(t, path), c.content) {
				t.Fatal("the file was changed")
			}
		})
	}
	must(t, os.WriteFile(path, text, 0o600))
	_, _, err := open(t, path, sinks.FormatWalfeed, sinks.Position{})
	wantHalt(t, err, "is not empty")
	_, _, err = open(t, path, sinks.FormatDebezium, saved.at)
	wantHalt(t, err, "is in the format walfeed")
	must(t, os.Remove(path))
	_, _, err = open(t, path, sinks.FormatWalfeed, saved.at)
	wantHalt(t, err, "is missing")
	if _, err := os.Stat(path); err == nil {
		t.Fatal("a missing file was made anew")
	}
}

func TestMeddlingIsNoticedAtCommit(t *testing.T) {
	for words, meddle := range map[string]func(string) error{
		"was moved":     func(path string) error { return os.Rename(path, path+".1") },
		"was truncated": func(path string) error { return os.Truncate(path, 0) },
	} {
		path := filepath.Join(t.TempDir(), "feed.jsonl")
		s, _, err := open(t, path, sinks.FormatWalfeed, sinks.Position{})
		must(t, errors.Join(err, s.Write(t.Context(), transaction(10, 1)), meddle(path), s.Write(t.Context(), transaction(20, 1))))
		_, err = s.Commit(t.Context(), start)
		wantHalt(t, err, words)
	}
}

func TestCloseLeavesWholeUnits(t *testing.T) {
	path, text, states := history(t, sinks.FormatWalfeed)
	s, _, err := open(t, path, sinks.FormatWalfeed, states[0].at)
	must(t, errors.Join(err, s.Write(t.Context(), transaction(50, 5)[:3]), s.Close()))
	if !bytes.Equal(read(t, path), text) {
		t.Fatal("half a transaction was left in the file")
	}
}

// A pipe stands for the file in a sync that fails, after which the kernel may go on showing lines that the disk lacks.
func TestCloseCutsWhatAFailedSyncLeftInDoubt(t *testing.T) {
	path, committed, states := history(t, sinks.FormatWalfeed)
	s, _, err := open(t, path, sinks.FormatWalfeed, states[len(states)-1].at)
	must(t, err)
	must(t, s.Write(t.Context(), transaction(50, 1)))
	reader, failing, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer failing.Close()
	s.(*sink).syncer.Wrote(failing, 1<<30)
	must(t, s.Close())
	if left := read(t, path); !bytes.Equal(left, committed) {
		t.Errorf("the file is left with %d bytes, of which %d were synced", len(left), len(committed))
	}
}

func TestUnusablePaths(t *testing.T) {
	defer func(d time.Duration) { lockPatience = d }(lockPatience)
	lockPatience = 0
	dir := t.TempDir()
	must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	_, _, err := open(t, dir+"/taken", sinks.FormatWalfeed, sinks.Position{})
	must(t, err)
	for path, words := range map[string]string{
		dir: "not a regular file", dir + "/fifo": "not a regular file",
		dir + "/no/file": "create the folder", "//" + dir + "/taken": "is in use",
	} {
		_, _, err := open(t, path, sinks.FormatWalfeed, sinks.Position{})
		wantHalt(t, err, words)
	}
	for _, url := range []string{"file", "file:", "file://host/path"} {
		if _, err := newSink(sinks.Config{URL: url}); err == nil {
			t.Errorf("%s was accepted", url)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	path := filepath.Join(b.TempDir(), "feed.jsonl")
	s, _, err := open(b, path, sinks.FormatWalfeed, sinks.Position{})
	events := transaction(10, 2000)
	must(b, errors.Join(err, s.Write(b.Context(), events)))
	b.SetBytes(int64(len(read(b, path))))
	b.ReportAllocs()
	for b.Loop() {
		must(b, s.Write(b.Context(), events))
	}
}
