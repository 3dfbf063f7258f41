package file

import (
	"bytes"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/walfeed/walfeed/sinks"
)

func TestALargeRowIsWrittenFromWhereItLies(t *testing.T) {
	const size = 32 << 20 // several times the buffers of a burst
	events := transaction(100, 3)
	events[2].New = []byte(`{"id":"` + strings.Repeat("7", size) + `"}`)
	var want []byte
	for i := range events {
		var err error
		want, err = sinks.NewEncoder(sinks.Config{}).AppendLines(want, &events[i])
		must(t, err)
	}
	path := filepath.Join(t.TempDir(), "feed.jsonl")
	s, _, err := open(t, path, sinks.FormatWalfeed, sinks.Position{})
	must(t, err)
	empty, err := s.Commit(t.Context(), start)
	must(t, err)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, s.Write(t.Context(), events))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/2 {
		t.Errorf("writing allocated %d bytes", allocated)
	}
	must(t, s.Close())

	// Closing and opening cut the file back to the last whole transaction, which must include the large row.
	_, _, err = open(t, path, sinks.FormatWalfeed, empty)
	must(t, err)
	if !bytes.Equal(read(t, path), want) {
		t.Error("the file does not have the events' lines")
	}
}
