package status

import (
	"time"

	"github.com/walfeed/walfeed/internal/pg"
)

// Route says what became of a WAL record.
type Route uint8

// The routes.
const (
	RouteSkipped Route = iota
	RouteDecoded
	RouteCatalog
	Routes
)

func (r Route) String() string { return [...]string{"skipped", "decoded", "catalog"}[r] }

// Tally counts WAL records and their bytes.
type Tally struct{ Records, Bytes uint64 }

// Records has a Tally for each resource manager id and route.
type Records [256][Routes]Tally

// DelayBounds are the upper bounds of the buckets of Delays.
var DelayBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second,
	5 * time.Second, 30 * time.Second, 5 * time.Minute, time.Hour,
}

// Delays is a histogram of the time from commit to delivery. Its buckets are not cumulative, and the
// last holds what is past every bound.
type Delays struct {
	Buckets [len(DelayBounds) + 1]uint64
	Seconds float64
}

// Observe counts transactions, given by the times of their commits, that were delivered at one moment.
func (d *Delays) Observe(commits []pg.Timestamp, delivered pg.Timestamp) {
	bucket, total := 0, 0.0
	for _, committed := range commits {
		delay := time.Duration(max(delivered-committed, 0)) * time.Microsecond
		// The search goes on from the last commit's bucket, which is nearly always the right one.
		for bucket < len(DelayBounds) && delay > DelayBounds[bucket] {
			bucket++
		}
		for bucket > 0 && delay <= DelayBounds[bucket-1] {
			bucket--
		}
		d.Buckets[bucket]++
		total += float64(delay)
	}
	d.Seconds += total / float64(time.Second)
}
