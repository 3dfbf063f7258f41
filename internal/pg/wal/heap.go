package wal

import (
	"errors"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
)

// HeapOp is what a record does to the rows of a heap.
type HeapOp uint8

// The operations. Locks, pruning, freezing and the like change no row, and are HeapNone.
const (
	HeapNone HeapOp = iota
	HeapInsert
	HeapDelete
	HeapUpdate
	HeapTruncate
	HeapConfirm
	HeapInPlace
	HeapMultiInsert
)

const (
	heapOpMask       = 0x70
	heap2Visible     = 0x40
	heap2MultiInsert = 0x50
	heap2NewCID      = 0x70

	insertLastInMulti = 1 << 1
	insertSpeculative = 1 << 2
	insertHasTuple    = 1 << 3

	updateHasOldRow = 1 << 2
	updateHasOldKey = 1 << 3
	updateHasTuple  = 1 << 4
	updateHasPrefix = 1 << 5
	updateHasSuffix = 1 << 6

	deleteHasOldRow = 1 << 1
	deleteHasOldKey = 1 << 2
	deleteWithdraws = 1 << 3
)

var heapOps = [8]HeapOp{HeapInsert, HeapDelete, HeapUpdate, HeapTruncate, HeapUpdate, HeapConfirm, HeapNone, HeapInPlace}

// HeapOp classifies the record by its header.
func (f *Frame) HeapOp() HeapOp {
	switch {
	case f.Manager == ManagerHeap:
		return heapOps[f.Info&heapOpMask>>4]
	case f.Manager == ManagerHeap2 && f.Info&heapOpMask == heap2MultiInsert:
		return HeapMultiInsert
	}
	return HeapNone
}

// MarksVisible reports whether the record only sets a page's all-visible bit, which needs no image of the page.
func (r *Record) MarksVisible() bool {
	return r.Manager == ManagerHeap2 && r.Info&heapOpMask == heap2Visible
}

// RowChange is the main data of a record that changes rows. The page is that of Blocks[0], whose data holds
// the new tuples. A tuple is logged as two info masks, its header's length, and its bytes from the null bitmap on.
type RowChange struct {
	// Offset is the row's place in its page; for an update, the new row's.
	Offset uint16
	// OldOffset is where an updated row was.
	OldOffset uint16
	// Old is the logged key or, if OldIsWhole, row.
	Old        []byte
	OldIsWhole bool
	// Logical says that the new tuples are there whole, even beside a page image.
	Logical bool
	// Speculative marks an insert that needs confirming, and the delete that withdraws one.
	Speculative bool
	// EndsBatch says that no more rows are waiting for the TOAST chunks written so far.
	EndsBatch bool
	// SharesPrefix and SharesSuffix say that the new tuple's data opens with the lengths of what it takes from the old one.
	SharesPrefix, SharesSuffix bool

	// Count and offsets describe a multi-insert.
	Count   int
	offsets []byte
}

var errNoPage = errors.New("it refers to no page")

// ParseRowChange reads a parsed record of any operation but HeapNone and HeapTruncate.
func (r *Record) ParseRowChange(op HeapOp, c *RowChange) error {
	*c = RowChange{}
	if len(r.Blocks) == 0 || r.Blocks[0].ID != 0 {
		return r.Malformed(errNoPage)
	}
	switch main := r.Main; {
	case op == HeapInsert && len(main) >= 3:
		c.Offset, c.EndsBatch = le.Uint16(main), true
		c.Logical, c.Speculative = main[2]&insertHasTuple != 0, main[2]&insertSpeculative != 0
	case op == HeapUpdate && len(main) >= 14:
		flags := main[7]
		c.OldOffset, c.Offset, c.EndsBatch = le.Uint16(main[4:]), le.Uint16(main[12:]), true
		c.Logical, c.SharesPrefix, c.SharesSuffix = flags&updateHasTuple != 0, flags&updateHasPrefix != 0, flags&updateHasSuffix != 0
		if flags&(updateHasOldRow|updateHasOldKey) != 0 {
			c.Old, c.OldIsWhole = main[14:], flags&updateHasOldRow != 0
		}
	case op == HeapDelete && len(main) >= 8:
		flags := main[7]
		c.Offset, c.Speculative = le.Uint16(main[4:]), flags&deleteWithdraws != 0
		if flags&(deleteHasOldRow|deleteHasOldKey) != 0 {
			c.Old, c.OldIsWhole = main[8:], flags&deleteHasOldRow != 0
		}
	case op == HeapMultiInsert && len(main) >= 4:
		c.Logical, c.EndsBatch = main[0]&insertHasTuple != 0, main[0]&insertLastInMulti != 0
		c.Count, c.offsets = int(le.Uint16(main[2:])), main[4:]
		if len(c.offsets) > 0 && len(c.offsets) < 2*c.Count {
			return r.Malformed(wire.ErrShort)
		}
	case (op == HeapConfirm || op == HeapInPlace) && len(main) >= 2:
		c.Offset = le.Uint16(main)
	default:
		return r.Malformed(wire.ErrShort)
	}
	return nil
}

// OffsetOf returns the place of a multi-insert's i-th row. On a new page they are not logged, and count from 1.
func (c *RowChange) OffsetOf(i int) uint16 {
	if len(c.offsets) == 0 {
		return uint16(i + 1)
	}
	return le.Uint16(c.offsets[2*i:])
}

// OldPage returns the page that an updated row came from.
func (r *Record) OldPage() *Block {
	if len(r.Blocks) > 1 && r.Blocks[1].ID == 1 {
		return &r.Blocks[1]
	}
	return &r.Blocks[0]
}

// LoggedHeader is the size of the header of a logged tuple.
const LoggedHeader = 5

// NextInserted cuts the first logged tuple from the block data of a multi-insert.
func NextInserted(data []byte) (tuple, rest []byte, err error) {
	in := wire.NewReader(data)
	size := 2 + LoggedHeader + int(in.U16())
	tuple = in.Take(size - 2)
	if size%2 == 1 && in.Len() > 0 {
		in.U8()
	}
	return tuple, in.Rest(), in.Err()
}

// ParseTruncate returns the database and the tables of a HeapTruncate record.
func (r *Record) ParseTruncate() (database pg.OID, tables []pg.OID, err error) {
	in := wire.NewReader(r.Main)
	database = pg.OID(in.U32())
	count := int(in.U32())
	in.Take(4) // flags
	return database, readOIDs(&in, count), r.check(&in)
}

func readOIDs(in *wire.Reader, count int) []pg.OID {
	var oids []pg.OID
	for list := in.Take(4 * count); len(list) > 0; list = list[4:] {
		oids = append(oids, pg.OID(le.Uint32(list)))
	}
	return oids
}
