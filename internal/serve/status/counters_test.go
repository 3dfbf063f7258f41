package status

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/walfeed/walfeed/internal/pg"
)

func TestDelaysAreCountedInAnyOrder(t *testing.T) {
	const delivered = pg.Timestamp(1e12)
	delays := []time.Duration{-time.Second} // by a source whose clock is ahead
	want := Delays{}
	want.Buckets[0]++
	for i, bound := range DelayBounds {
		delays = append(delays, bound, bound+time.Microsecond)
		want.Buckets[i]++
		want.Buckets[i+1]++
		want.Seconds += (2*bound + time.Microsecond).Seconds()
	}
	var commits []pg.Timestamp
	for _, delay := range delays {
		commits = append(commits, delivered-pg.Timestamp(delay.Microseconds()))
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		var got Delays
		for some := range slices.Chunk(commits, 10) {
			got.Observe(some, delivered)
		}
		if got.Buckets != want.Buckets || math.Abs(got.Seconds-want.Seconds) > 1e-9 {
			t.Fatalf("%v gives %v, want %v", commits, got, want)
		}
		random.Shuffle(len(commits), func(i, j int) { commits[i], commits[j] = commits[j], commits[i] })
	}
}
