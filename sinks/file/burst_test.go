package file

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walfeed/walfeed/sinks"
)

// heavy returns a transaction with rows of up to the given size, and its lines.
func heavy(t *testing.T, random *rand.Rand, lsn sinks.LSN, rowSize int) (events []sinks.Event, lines []byte) {
	events = transaction(lsn, 1+random.IntN(8))
	for i := range events {
		if events[i].New != nil {
			events[i].New = []byte(`{"id":"` + strings.Repeat(string(rune('a'+random.IntN(26))), random.IntN(rowSize)) + `"}`)
		}
		var err error
		lines, err = sinks.NewEncoder(sinks.Config{}).AppendLines(lines, &events[i])
		must(t, err)
	}
	return events, lines
}

// hurry makes the next write begin a burst, however slow the test is.
func hurry(s sinks.Sink) {
	a := &s.(*sink).appender
	a.guard.Lock()
	defer a.guard.Unlock()
	a.recent, a.since = burstBytes, time.Now().Add(time.Hour)
}

func TestBurstsKeepEveryByteInOrder(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "feed.jsonl"), rand.New(rand.NewPCG(1, 1))
	s, _, err := open(t, path, sinks.FormatWalfeed, sinks.Position{})
	must(t, err)
	hurry(s)
	var want []byte
	for at := start; at.LSN < 150; at.LSN++ {
		events, lines := heavy(t, random, at.LSN+1, 1<<(10+random.IntN(11)))
		must(t, s.Write(t.Context(), events))
		want = append(want, lines...)
		switch random.IntN(30) {
		case 0:
			_, err = s.Commit(t.Context(), at)
			must(t, err)
		case 1:
			time.Sleep(burstTime) // so that the next write meets the timer
		}
	}
	// Readers get the last lines with no further call.
	for deadline := time.Now().Add(time.Minute); !bytes.Equal(read(t, path), want); time.Sleep(burstTime) {
		if time.Now().After(deadline) {
			t.Fatalf("the file has %d bytes, which are not the %d that were written", len(read(t, path)), len(want))
		}
	}
}

func TestABurstIsRotatedWhole(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "feed.jsonl"), rand.New(rand.NewPCG(2, 2))
	s, err := newSink(rotating(path, "5MiB"))
	must(t, err)
	_, err = s.Open(t.Context(), sinks.Position{})
	must(t, err)
	_, err = s.Commit(t.Context(), start)
	must(t, err)
	hurry(s)
	var want []byte
	for lsn := start.LSN + 1; len(want) < 18<<20; lsn++ {
		events, lines := heavy(t, random, lsn, 100<<10)
		must(t, s.Write(t.Context(), events))
		want = append(want, lines...)
	}
	must(t, s.Close())
	if shipped := ship(t, nil, path); len(shipped) < 15<<20 || !bytes.Equal(slices.Concat(shipped, read(t, path)), want) {
		t.Errorf("parts of %d bytes and the file do not make up the %d that were written", len(shipped), len(want))
	}
}

// The write that fails is one whose caller has gone on.
func TestAWriteThatFailsInABurstIsNeitherCommittedNorAccepted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "feed.jsonl")
	accepted := 0
	s, err := newSink(sinks.Config{URL: "file:" + path, Reporter: sinks.Reporter{OnAccepted: func(events int) { accepted += events }}})
	must(t, err)
	_, err = s.Open(t.Context(), sinks.Position{})
	must(t, err)
	saved, err := s.Commit(t.Context(), start)
	must(t, err)

	// The file has room for one buffer and a half.
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: burstBytes*3/2 + 1000, Max: limit.Max}))
	hurry(s)
	for lsn := start.LSN + 1; lsn <= start.LSN+40 && err == nil; lsn++ {
		events := transaction(lsn, 1)
		events[1].New = []byte(`{"id":"` + strings.Repeat("7", burstBytes/20) + `"}`)
		err = s.Write(t.Context(), events)
	}
	_, err = s.Commit(t.Context(), sinks.Position{LSN: start.LSN + 40})
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit))
	if err == nil {
		t.Fatal("a commit has passed lines that the file lacks")
	}
	must(t, s.Close())
	if lines := bytes.Count(read(t, path), []byte("\n")); lines != accepted || accepted%3 != 0 || accepted < 3*10 {
		t.Errorf("the file is left with %d lines, and %d events were accepted", lines, accepted)
	}
	if _, resumed, err := open(t, path, sinks.FormatWalfeed, saved); err != nil || resumed.LSN != start.LSN+sinks.LSN(accepted/3) {
		t.Errorf("after %d transactions the sink goes on from %+v: %v", accepted/3, resumed, err)
	}
}
