// Package headroom bounds how much garbage the process keeps.
//
// Go lets the heap double between collections. That suits a small heap, but walfeed's is large only because of a
// large catalog or a large row, and doubling it would then cost hundreds of megabytes and save next to no CPU.
// A fixed GOGC cannot serve both, and GOMEMLIMIT would need the catalog's size beforehand.
package headroom

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// The heap may grow by allowance bytes between collections, but within these percentages of what is live.
	allowance    = 32 << 20
	leastPercent = 15
	mostPercent  = 100
	// firstPercent puts the first collection off until the heap has 24 MiB. Most of what a start allocates stays.
	firstPercent = 600
)

// Bound sets the collector's pace after each collection from now on, unless the user has set it with GOGC.
func Bound() {
	if os.Getenv("GOGC") == "" {
		pace(firstPercent)
	}
}

func adjust(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	pace(percentFor(live[0].Value.Uint64()))
}

func pace(percent int) {
	debug.SetGCPercent(percent)
	// The next collection frees this object. It has a pointer, so that it shares its memory with no other.
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percentFor(live uint64) int {
	return int(min(max(100*allowance/(live+1), leastPercent), mostPercent))
}
