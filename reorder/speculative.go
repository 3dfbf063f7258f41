package reorder

import (
	"slices"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// Place is where a row lies in its database.
type Place struct {
	Tablespace, File pg.OID
	Page             uint32
	Offset           uint16
}

// speculativeRow is an INSERT ... ON CONFLICT that awaits its verdict. An index expression can write
// other rows meanwhile, and so start another, which is why they are told apart by their place.
type speculativeRow struct {
	xid   pg.XID
	place Place
	// shape is nil for a row that is only to be counted.
	shape      *stored.Shape
	start, end int
}

// SpeculativeTail returns the buffer to which the caller appends one row, for Speculate.
func (t *Txn) SpeculativeTail() []byte { return t.speculativeRows }

// Speculate holds the row that was appended to SpeculativeTail until Confirm or Withdraw.
// For a row that the filter leaves out, nothing is appended and shape is nil.
func (t *Txn) Speculate(xid pg.XID, place Place, tail []byte, shape *stored.Shape) {
	if shape != nil && t.buffer.excluder.columns != nil {
		if tail, shape = t.exclude(tail, len(t.speculativeRows), shape); shape == nil {
			return
		}
	}
	t.speculative = append(t.speculative, speculativeRow{xid: xid, place: place, shape: shape, start: len(t.speculativeRows), end: len(tail)})
	t.speculativeRows = tail
}

// Confirm makes the speculative row at place, if there is one, the transaction's next change.
func (t *Txn) Confirm(place Place) {
	i := t.speculativeAt(place)
	if i < 0 {
		return
	}
	if row := t.speculative[i]; row.shape == nil {
		t.Skip()
	} else {
		t.Add(append(t.tail, t.speculativeRows[row.start:row.end]...), row.shape)
	}
	t.dropSpeculative(i)
}

// Withdraw drops the speculative row at place, if there is one.
func (t *Txn) Withdraw(place Place) {
	if i := t.speculativeAt(place); i >= 0 {
		t.dropSpeculative(i)
	}
}

func (t *Txn) speculativeAt(place Place) int {
	return slices.IndexFunc(t.speculative, func(row speculativeRow) bool { return row.place == place })
}

func (t *Txn) dropSpeculative(i int) {
	if i == len(t.speculative)-1 {
		t.speculative, t.speculativeRows = t.speculative[:i], t.speculativeRows[:t.speculative[i].start]
	} else {
		t.speculative = slices.Delete(t.speculative, i, i+1)
	}
}
