package snapbuild

import (
	"fmt"
	"slices"
	"testing"

	"github.com/walfeed/walfeed/internal/pg"
)

// Compare the forms with benchstat -col /form.

func ascending(first, step pg.XID, n int) []pg.XID {
	xids := make([]pg.XID, n)
	for i := range xids {
		xids[i] = first + pg.XID(i)*step
	}
	return xids
}

func atSizes(b *testing.B, form string, run func(b *testing.B, n int)) {
	for _, n := range []int{100, 1000, 10_000, 100_000} {
		b.Run(fmt.Sprintf("form=%s/n=%d", form, n), func(b *testing.B) {
			b.ReportAllocs()
			run(b, n)
		})
	}
}

// BenchmarkSnapshot takes a snapshot of n committed xids, and looks one up.
func BenchmarkSnapshot(b *testing.B) {
	atSizes(b, "naive", func(b *testing.B, n int) {
		inCommitOrder := ascending(1, 1, n)
		for i := 0; i+8 <= n; i += 8 {
			slices.Reverse(inCommitOrder[i : i+8]) // as from eight sessions
		}
		for b.Loop() {
			s := Snapshot{xmax: pg.XID(n), committed: slices.Clone(inCommitOrder)}
			slices.Sort(s.committed)
			s.Sees(pg.XID(n / 2))
		}
	})
	atSizes(b, "walfeed", func(b *testing.B, n int) {
		builder := New(0)
		builder.committed.xids, builder.xmax = ascending(1, 1, n), pg.XID(n)
		for b.Loop() {
			s := builder.Snapshot()
			s.Sees(pg.XID(n / 2))
			s.Release()
		}
	})
}

// BenchmarkMerge adds the 64 xids of one commit to n others. The builder merges alike in both states, but the
// commits differ: those before CONSISTENT are of transactions that were open all along, so their xids are spread
// over the whole slice, and later ones are mostly among the youngest.
func BenchmarkMerge(b *testing.B) {
	const batchSize = 64
	for _, state := range []State{Full, Consistent} {
		timed := func(merge func(*committedSet, []pg.XID)) func(*testing.B, int) {
			return func(b *testing.B, n int) {
				others := ascending(2, 2, n)
				batch := ascending(pg.XID(2*(n-batchSize)+1), 2, batchSize)
				if state == Full {
					batch = ascending(1, pg.XID(n/batchSize*2), batchSize)
				}
				moved, _ := slices.BinarySearch(others, batch[0])
				set := committedSet{xids: slices.Grow(slices.Clone(others), batchSize)}
				for b.Loop() {
					merge(&set, batch)
					set.xids = append(set.xids[:moved], others[moved:]...)
				}
			}
		}
		b.Run("state="+state.String(), func(b *testing.B) {
			atSizes(b, "naive", timed(func(set *committedSet, batch []pg.XID) {
				for _, xid := range batch {
					at, _ := slices.BinarySearch(set.xids, xid)
					set.xids = slices.Insert(set.xids, at, xid)
				}
			}))
			atSizes(b, "walfeed", timed((*committedSet).merge))
		})
	}
}

// BenchmarkPurge drops the oldest tenth of n xids.
func BenchmarkPurge(b *testing.B) {
	timed := func(purge func(*committedSet, pg.XID) bool) func(*testing.B, int) {
		return func(b *testing.B, n int) {
			xids, set := ascending(1, 1, n), new(committedSet)
			for b.Loop() {
				set.xids = xids
				purge(set, pg.XID(n/10))
			}
		}
	}
	atSizes(b, "naive", timed(func(set *committedSet, xmin pg.XID) bool {
		all := set.xids
		set.xids = make([]pg.XID, 0, len(all))
		for _, xid := range all {
			if xid >= xmin {
				set.xids = append(set.xids, xid)
			}
		}
		return len(set.xids) < len(all)
	}))
	atSizes(b, "walfeed", timed((*committedSet).purge))
}
