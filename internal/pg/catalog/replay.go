package catalog

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// Writer is the transaction behind a record.
type Writer struct {
	// XID is Top, or one of its subtransactions.
	XID, Top pg.XID
}

// Replay applies a change to a page that is watched, after TakeImages.
func (c *Catalog) Replay(record *wal.Record, op wal.HeapOp, change *wal.RowChange, by Writer) error {
	k := c.watched.Get(c.fileKey(&record.Blocks[0].File))
	if err := c.replay(k, record, op, change, by); err != nil {
		return fmt.Errorf("the change to %s at %s cannot be followed: %w", systemTables[k].name, record.Start, err)
	}
	return nil
}

func (c *Catalog) replay(k kind, record *wal.Record, op wal.HeapOp, change *wal.RowChange, by Writer) error {
	block := &record.Blocks[0]
	at, err := c.slotOf(k, block, change.Offset, op != wal.HeapDelete)
	if err != nil {
		return err
	}
	// write stores the tuple that build makes, unless the record's image has it already.
	write := func(to slot, build func() ([]byte, error)) error {
		if block.HasImage() {
			return nil
		}
		logged, err := build()
		to.set(logged)
		return err
	}

	var from, to placedSlot
	switch op {
	case wal.HeapInsert:
		to, err = at, write(at.slot, func() ([]byte, error) { return c.worthKeeping(k, block.Data, by), nil })
	case wal.HeapDelete:
		from = at
	case wal.HeapUpdate:
		if from, err = c.slotOf(k, record.OldPage(), change.OldOffset, false); err == nil {
			to, err = at, write(at.slot, func() ([]byte, error) { return patched(from.slot, block.Data, change) })
		}
	case wal.HeapInPlace:
		// No column that matters is ever changed in place, but a later update may share these bytes.
		if at.logged() == nil {
			return nil // older minor releases can write to a version that an update has replaced
		}
		return write(at.slot, func() ([]byte, error) { return overwritten(at.slot, block.Data) })
	case wal.HeapMultiInsert:
		data := block.Data
		next := func() (logged []byte, err error) {
			logged, data, err = wal.NextInserted(data)
			return c.worthKeeping(k, logged, by), err
		}
		for i := 0; i < change.Count && err == nil; i++ {
			at.offset = change.OffsetOf(i)
			if err = write(at.slot, next); err == nil {
				err = c.changeRow(k, placedSlot{}, at, by)
			}
		}
		return err
	}
	if err == nil {
		err = c.changeRow(k, from, to, by)
	}
	if t := c.Find(by.Top); t != nil && from.page != nil {
		t.freed = append(t.freed, freedTuple{from.slot, by.XID})
	}
	return err
}

// placedSlot is a slot, with its page's key.
type placedSlot struct {
	slot
	key pageKey
}

func (s placedSlot) place() place { return place{s.key, s.offset} }

func (c *Catalog) slotOf(k kind, block *wal.Block, offset uint16, written bool) (placedSlot, error) {
	key := c.pageKey(block)
	p, err := c.pageOf(k, key, written)
	return placedSlot{slot{p, offset}, key}, err
}

// versionAt returns what a tuple says, or nil if there is no such place or its row does not matter.
func (c *Catalog) versionAt(k kind, at slot) (*version, error) {
	if at.page == nil {
		return nil, nil
	}
	logged, err := at.get()
	if err != nil || isIgnored(logged) {
		return nil, err
	}
	t := at.tuple()
	if t.extracted == nil {
		t.extracted, err = c.extract(k, logged)
	}
	return t.extracted, err
}

// changeRow carries a change from the lower layer to the upper. An insert comes from no place, and a delete goes to none.
func (c *Catalog) changeRow(k kind, from, to placedSlot, by Writer) error {
	if c.builder.InBase(by.Top) || c.leavesDormant(k, from, to, by) {
		return nil
	}
	before, err := c.versionAt(k, from.slot)
	if err != nil {
		return err
	}
	after, err := c.versionAt(k, to.slot)
	if err != nil {
		return err
	}
	saysTheSame := before != nil && after != nil && bytes.Equal(before.encoded, after.encoded)
	if before == after || saysTheSame {
		return nil
	}
	t := c.txn(by)
	t.wake()
	if after != nil {
		t.notice(before, after.row, by.XID)
	}
	if before != nil {
		t.remove(before.row, by.XID)
	}
	if after != nil {
		t.insert(after, by.XID)
	}
	return nil
}

// notice acts on what a row implies, before it takes effect. before is nil for a new one.
func (t *Txn) notice(before *version, now row, xid pg.XID) {
	var was row
	if before != nil {
		was = before.row
	}
	switch now := now.(type) {
	case *class:
		was, _ := was.(*class)
		t.noticeClass(was, now, xid)
	case *namespace:
		if was != nil { // its tables take new names, as in noticeClass
			t.announce(xid, func(c *class) bool { return c.namespace == now.oid })
		}
	case *attribute:
		// Computing a default can write rows, and then the column was announced without its fill.
		last := t.notes[now.relation].lastAnnounced()
		gainsFill := was != nil && was.(*attribute).missing == "" && now.missing != ""
		isThisColumn := func(c feed.Column) bool { return c.Number == int(now.number) }
		if gainsFill && last != nil && slices.ContainsFunc(last.change.Table.Columns, isThisColumn) {
			t.RowsRewritten(now.relation, xid)
		}
	}
}

func (t *Txn) noticeClass(was, now *class, xid pg.XID) {
	if was == nil && now.rewrites != 0 && now.relkind == relkindTable {
		t.note(now.rewrites, &note{kind: noteRewriteBegan, xid: xid})
		// A catalog's new pages are logged before anything says that they have replaced the old ones.
		if k := slices.IndexFunc(systemTables[:], func(s systemTable) bool { return s.oid == now.rewrites }); k >= 0 {
			file := now.file
			if file == 0 {
				file = now.oid // a mapped relation's first file has the number of its OID
			}
			t.catalog.watched.Set(fileKeyOf(now.tablespace, file), kind(k))
		}
	}
	if !now.isUserTable() {
		return
	}
	if was != nil && was.persistence != permanent {
		t.note(now.oid, &note{kind: noteRowsRewritten, xid: xid})
	}
	if !was.isUserTable() || was.name != now.name || was.namespace != now.namespace {
		// Another table may have given up this name, and a reader must hear of that first.
		t.announce(xid, func(c *class) bool { return c.oid == now.oid })
	}
}
