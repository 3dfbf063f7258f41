package catalog

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/wal"
)

// Writer is the transaction behind a record.
type Writer struct {
	// XID is Top, or one of its subtransactions.
	XID, Top pg.XID
}

// Replay applies a change to a page that is watched, after TakeImages.
func (c *Catalog) Replay(record *wal.Record, op wal.HeapOp, change *wal.RowChange, by Writer) error {
	k := c.watched[c.fileKey(record.Blocks[0].File)]
	if err := c.replay(k, record, op, change, by); err != nil {
		return fmt.Errorf("the change to %s at %s cannot be followed: %w", systemTables[k].name, record.Start, err)
	}
	return nil
}

func (c *Catalog) replay(k kind, record *wal.Record, op wal.HeapOp, change *wal.RowChange, by Writer) error {
	block := &record.Blocks[0]
	p, err := c.pageOf(block)
	if err != nil {
		return err
	}
	if op != wal.HeapDelete {
		c.unsaved.pages[pageKey{c.fileKey(block.File), block.Number}] = struct{}{}
	}
	// write stores the tuple that build makes, unless the record's image has it already, and returns it.
	write := func(offset uint16, build func() ([]byte, error)) ([]byte, error) {
		if !block.HasImage() {
			tuple, err := build()
			if err != nil {
				return nil, err
			}
			p.set(offset, tuple)
		}
		return p.get(offset)
	}

	var before, after []byte
	switch op {
	case wal.HeapInsert:
		after, err = write(change.Offset, func() ([]byte, error) { return c.worthKeeping(k, block.Data), nil })
	case wal.HeapDelete:
		before, err = p.get(change.Offset)
	case wal.HeapUpdate:
		if before, err = c.tupleAt(record.OldPage(), change.OldOffset); err == nil {
			after, err = write(change.Offset, func() ([]byte, error) { return patched(before, block.Data, change) })
		}
	case wal.HeapInPlace:
		// No column that matters is ever changed in place, but a later update may share these bytes.
		if before, err = p.get(change.Offset); err == nil {
			_, err = write(change.Offset, func() ([]byte, error) { return overwritten(before, block.Data) })
		}
		return err
	case wal.HeapMultiInsert:
		data := block.Data
		next := func() (tuple []byte, err error) {
			tuple, data, err = wal.NextInserted(data)
			return c.worthKeeping(k, tuple), err
		}
		for i := 0; i < change.Count && err == nil; i++ {
			if after, err = write(change.OffsetOf(i), next); err == nil {
				err = c.changeRow(k, nil, after, by)
			}
		}
		return err
	}
	if err != nil {
		return err
	}
	return c.changeRow(k, before, after, by)
}

func (c *Catalog) tupleAt(block *wal.Block, offset uint16) ([]byte, error) {
	p, err := c.pageOf(block)
	if err != nil {
		return nil, err
	}
	return p.get(offset)
}

// changeRow carries a change from the lower layer to the upper. Either tuple may be nil.
func (c *Catalog) changeRow(k kind, oldTuple, newTuple []byte, by Writer) (err error) {
	if c.builder.InBase(by.Top) {
		return nil
	}
	var before, after *version
	if oldTuple != nil {
		if before, err = c.extract(k, oldTuple); err != nil {
			return err
		}
	}
	if newTuple != nil {
		if after, err = c.extract(k, newTuple); err != nil {
			return err
		}
	}
	if before == after || before != nil && after != nil && bytes.Equal(before.encoded, after.encoded) {
		return nil
	}
	t := c.txn(by)
	if k == kindClass && after != nil {
		var was *class
		if before != nil {
			was = before.row.(*class)
		}
		t.noticeClass(was, after.row.(*class), by.XID)
	}
	if before != nil {
		t.remove(before.row, by.XID)
	}
	if after != nil {
		t.insert(after, by.XID, before == nil)
	}
	return nil
}

// noticeClass acts on what a row of pg_class implies, before the row takes effect. was is nil for a new one.
func (t *Txn) noticeClass(was, now *class, xid pg.XID) {
	if was == nil && now.rewrites != 0 && now.relkind == relkindTable {
		t.note(now.rewrites, &note{kind: noteRewriteBegan, xid: xid})
		// A catalog's new pages are logged before anything says that they have replaced the old ones.
		if k := slices.IndexFunc(systemTables[:], func(s systemTable) bool { return s.oid == now.rewrites }); k >= 0 {
			file := now.file
			if file == 0 {
				file = now.oid // a mapped relation's first file has the number of its OID
			}
			t.catalog.watched[fileKey{now.tablespace, file}] = kind(k)
		}
	}
	if !now.isUserTable() {
		return
	}
	if was != nil && was.persistence != permanent {
		t.note(now.oid, &note{kind: noteRowsRewritten, xid: xid})
	}
	if was == nil || was.name != now.name || was.namespace != now.namespace {
		// Another table may have given up this name, and a reader must hear of that first.
		t.announce(xid, now.oid)
	}
}
