package catalog

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// Many transactions make a temporary table and drop it again, and nothing ever looks at its dozens of catalog rows.
// So the rows of a new temporary relation lie dormant: they are in the lower layer alone, and one that its own
// (sub)transaction deletes never reaches the upper. A new type's row lies dormant too, as it comes before its table's.
//
// No other transaction sees such a row, and a table can come to depend on one only through another change to the catalog.
// That change wakes them all. So does the commit, and any other entry in the transaction's undo log, which must stay in
// the WAL's order because a rollback takes entries off its end.

// mostDormant keeps the searches short.
const mostDormant = 256

type dormantRow struct {
	kind   kind
	xid    pg.XID
	place  place
	logged []byte
	// relation is the OID of a row of pg_class.
	relation pg.OID
}

// place is a slot by number, which stays the same when its page is logged whole again.
type place struct {
	page   pageKey
	offset uint16
}

// ownerColumn is the column, among those that matter, that has the relation which a row belongs to.
var ownerColumn = map[kind]string{kindClass: "oid", kindAttribute: "attrelid", kindIndex: "indrelid", kindConstraint: "conrelid"}

// fixedOffsets are where the columns that are peeked at lie in a tuple's data. A catalog has only some of them.
type fixedOffsets struct{ owner, number, persistence, relkind int }

func fixedOffsetsOf(k kind, columns []SystemColumn) (offsets fixedOffsets) {
	at := 0
	for _, column := range columns {
		if column.Length < 0 {
			break // before a column that is peeked at, none is NULL or varies in length
		}
		at = column.layout().Aligned(at)
		switch column.Name {
		case ownerColumn[k]:
			offsets.owner = at
		case "attnum":
			offsets.number = at
		case "relpersistence":
			offsets.persistence = at
		case "relkind":
			offsets.relkind = at
		}
		at += int(column.Length)
	}
	return offsets
}

// peek returns four bytes of a logged tuple's data, or 0 if it is too short.
func peek(logged []byte, offset int) uint32 {
	start, err := dataStart(logged)
	if err != nil || start+offset+4 > len(logged) {
		return 0
	}
	return binary.LittleEndian.Uint32(logged[start+offset:])
}

// dormantRelation returns the row of pg_class that lies dormant for a relation, or nil. t may be nil.
func (t *Txn) dormantRelation(oid pg.OID) *dormantRow {
	if t != nil && oid != 0 {
		for i := range slices.Backward(t.dormant) {
			if t.dormant[i].relation == oid {
				return &t.dormant[i]
			}
		}
	}
	return nil
}

// leavesDormant takes a change, and reports so, if the upper layer need not hear of it yet.
func (c *Catalog) leavesDormant(k kind, from, to placedSlot, by Writer) bool {
	if to.page == nil {
		return from.page != nil && (from.isIgnored() || c.Find(by.Top).changeDormant(from.place(), place{}, nil, by.XID))
	}
	logged := to.logged()
	switch {
	case len(logged) <= wal.LoggedHeader:
		return false
	case from.page == nil:
		return c.insertDormant(k, to.place(), logged, by)
	}
	return c.Find(by.Top).changeDormant(from.place(), to.place(), logged, by.XID)
}

// insertDormant reports whether a new tuple may lie dormant, and then lets it.
func (c *Catalog) insertDormant(k kind, at place, logged []byte, by Writer) bool {
	t, offsets := c.Find(by.Top), &c.extractor[k].offsets
	row, owner := dormantRow{kind: k, xid: by.XID, place: at, logged: logged}, pg.OID(peek(logged, offsets.owner))
	var may bool
	switch k {
	case kindType:
		may = true
	case kindClass:
		may, row.relation = byte(peek(logged, offsets.persistence)) == temporary, owner
	case kindAttribute, kindIndex, kindConstraint:
		may = t.dormantRelation(owner) != nil
	}
	if !may || t != nil && len(t.dormant) >= mostDormant {
		return false
	}
	t = c.txn(by)
	t.dormant = append(t.dormant, row)
	t.touch()
	return true
}

// changeDormant reports whether a tuple lies dormant for the same xid. If so, it moves it, or with no bytes deletes it.
// t may be nil.
func (t *Txn) changeDormant(from, to place, logged []byte, xid pg.XID) bool {
	if t == nil {
		return false
	}
	for i := range slices.Backward(t.dormant) {
		if row := &t.dormant[i]; row.place == from && row.xid == xid {
			if row.place, row.logged = to, logged; logged == nil {
				t.dormant = slices.Delete(t.dormant, i, i+1)
			}
			t.touch()
			return true
		}
	}
	return false
}

// wake brings the dormant rows to the upper layer.
func (t *Txn) wake() {
	for _, row := range t.dormant {
		v, err := t.catalog.extract(row.kind, row.logged)
		if v != nil {
			t.insert(v, row.xid)
		} else if err != nil {
			t.catalog.failure = fmt.Errorf("a new row of %s cannot be read: %w", systemTables[row.kind].name, err)
		}
		t.touch()
	}
	t.dormant = t.dormant[:0]
}

// Err says that a dormant row turned out to be malformed. No commit may be decoded after that.
func (c *Catalog) Err() error { return c.failure }

func (t *Txn) appendDormant(out []byte) []byte {
	out = wire.AppendUvarint(out, len(t.dormant))
	for _, row := range t.dormant {
		out = wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint(out, row.kind), row.xid), row.relation)
		out = wire.AppendBytes(wire.AppendUvarint(appendPageKey(out, row.place.page), row.place.offset), row.logged)
	}
	return out
}

func (t *Txn) restoreDormant(in *wire.Reader) {
	for range in.Count() {
		t.dormant = append(t.dormant, dormantRow{
			kind: kind(in.Uvarint()) % kinds, xid: pg.XID(in.Uvarint()), relation: pg.OID(in.Uvarint()),
			place: place{readPageKey(in), uint16(in.Uvarint())}, logged: in.Bytes(),
		})
	}
}
