package snapbuild

import (
	"slices"
	"sync/atomic"

	"github.com/walfeed/walfeed/internal/pg"
)

// Snapshot says which catalog changes had been committed at one point in the WAL.
// It never changes, and any goroutine may use it, until it is released.
type Snapshot struct {
	// Every transaction before xmin has ended, and none from xmax on has committed a catalog change.
	xmin, xmax pg.XID
	committed  []pg.XID
	sharers    *atomic.Int32
}

// Sees reports whether xid, which changed a catalog, had committed. The changes of aborted transactions
// must have been undone, because below xmin they look committed.
func (s *Snapshot) Sees(xid pg.XID) bool {
	if xid < s.xmin || xid >= s.xmax {
		return xid < s.xmin
	}
	_, found := slices.BinarySearch(s.committed, xid)
	return found
}

// Release ends the snapshot's use, which lets the builder change their shared slice in place again.
func (s *Snapshot) Release() { s.sharers.Add(-1) }

// committedSet is a sorted slice of xids that snapshots share without copying.
type committedSet struct {
	xids []pg.XID
	// sharers counts the snapshots on the present backing array. While there are any, only appending is safe.
	sharers *atomic.Int32
}

func (c *committedSet) share() ([]pg.XID, *atomic.Int32) {
	if c.sharers == nil {
		c.sharers = new(atomic.Int32)
	}
	c.sharers.Add(1)
	return c.xids[:len(c.xids):len(c.xids)], c.sharers
}

// merge adds a sorted batch. It works from the back, so it moves only the xids of younger transactions
// that committed earlier, however long the slice is.
func (c *committedSet) merge(batch []pg.XID) {
	old := len(c.xids) - 1
	if old < 0 || len(batch) == 0 || c.xids[old] < batch[0] {
		c.xids = append(c.xids, batch...)
		return
	}
	if c.sharers != nil && c.sharers.Load() > 0 {
		c.xids, c.sharers = slices.Clip(c.xids), nil // the append below now copies
	}
	c.xids = append(c.xids, batch...)
	for to, next := len(c.xids)-1, len(batch)-1; next >= 0; to-- {
		if old >= 0 && c.xids[old] > batch[next] {
			c.xids[to], old = c.xids[old], old-1
		} else {
			c.xids[to], next = batch[next], next-1
		}
	}
}

// purge drops the xids before xmin, and reports whether there were any.
func (c *committedSet) purge(xmin pg.XID) bool {
	cut, _ := slices.BinarySearch(c.xids, xmin)
	c.xids = c.xids[cut:]
	if cut > len(c.xids) {
		// Most of the array is dead, so a copy of the rest is paid for, and frees it.
		c.xids, c.sharers = append([]pg.XID(nil), c.xids...), nil
	}
	return cut > 0
}
