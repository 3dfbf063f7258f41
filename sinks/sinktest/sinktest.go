// Package sinktest checks that a sink keeps the promises of [sinks.Sink].
//
// It drives the sink as walfeed does, through the public interface and in walfeed's format, then reads
// the destination back and compares it with what was sent. It needs no PostgreSQL. It measures the
// heap, so it must not run in parallel with other tests.
package sinktest

import (
	"iter"
	"testing"

	"github.com/walfeed/walfeed/sinks"
)

// Destination is an empty place for a sink to write to. Its functions report faults to the test that made it.
type Destination struct {
	// Config needs only URL and Options. The URL's scheme must be registered.
	Config sinks.Config

	// ExactlyOnce forbids repeats, other than after a seek. The beginning of a copy that started over
	// may stay in any destination.
	ExactlyOnce bool

	// Events yields the JSON of each event that a consumer would see now, in order, and may reuse the
	// slice. Empty ones, such as tombstones, are ignored. Set either this or Rows.
	Events iter.Seq[[]byte]
	// PerTable says that Events keeps order only within a table. Events without a table are then ignored.
	PerTable bool

	// Rows yields a table's present rows in any order, each as a JSON object such as row_to_json makes.
	// The tables are in the schema public, and have the columns id bigint and note text.
	Rows func(table sinks.Name) iter.Seq[[]byte]

	// Down makes the destination fail or hang, and Up brings it back with what it had.
	Down, Up func()
}

// Run runs each check as a subtest, on a destination of its own.
func Run(t *testing.T, newDestination func(t *testing.T) Destination) {
	for _, check := range []struct {
		name string
		run  func(*runner)
	}{
		{"Order", checkOrder},
		{"ResumeAfterKill", checkResume},
		{"Outage", checkOutage},
		{"LargeTransaction", checkLargeTransaction},
		{"CopyStartsOver", checkCopy},
		{"Seek", checkSeek},
	} {
		t.Run(check.name, func(t *testing.T) {
			r := newRunner(t, newDestination(t))
			check.run(r)
			r.verify()
		})
	}
}
