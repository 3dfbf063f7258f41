package catalog

import (
	"slices"

	"github.com/walfeed/walfeed/internal/pg/wal"
)

// PageRecovery rebuilds catalog pages from WAL that lies before the decoder's position.
//
// A page is logged whole at its first change after the server's redo pointer. A promoted standby goes by the pointer
// of its last restartpoint, which can be older than the feed, or than the pages that were kept. Its WAL from that
// pointer on has those images, and every change since.
type PageRecovery struct {
	// scratch has only a lower layer.
	scratch *Catalog
	change  wal.RowChange
}

// RecoverPages begins a recovery. It shares nothing with the catalog that may change.
func (c *Catalog) RecoverPages() *PageRecovery {
	return &PageRecovery{scratch: &Catalog{
		dialect: c.dialect, tablespace: c.tablespace, watched: c.watched.Clone(),
		pages: map[pageKey]*page{}, unsaved: newUnsaved(), image: make([]byte, c.dialect.PageSize),
	}}
}

// Take is given each record in turn, from any point up to the decoder's position.
func (r *PageRecovery) Take(record *wal.Record) error {
	isHeap := record.Manager == wal.ManagerHeap || record.Manager == wal.ManagerHeap2
	if !isHeap && record.Manager != wal.ManagerXLOG {
		return nil
	}
	if err := record.Parse(); err != nil || len(record.Blocks) == 0 {
		return err
	}
	c, block := r.scratch, &record.Blocks[0]
	if _, err := c.TakeImages(record); err != nil || !isHeap || !c.Watches(block) {
		return err
	}
	op := record.HeapOp()
	if op == wal.HeapNone {
		return nil
	}
	if err := record.ParseRowChange(op, &r.change); err != nil {
		return err
	}
	key := c.pageKey(block)
	if p := c.pages[key]; p != nil && !block.HasImage() && r.write(p, record, op) != nil {
		delete(c.pages, key)
	}
	return nil
}

// write stores the tuples that a record puts on a page.
func (r *PageRecovery) write(p *page, record *wal.Record, op wal.HeapOp) (err error) {
	if err := p.open(); err != nil {
		return err
	}
	change, data := &r.change, record.Blocks[0].Data
	at := slot{p, change.Offset}
	var logged []byte
	switch op {
	case wal.HeapInsert:
		at.set(slices.Clone(data))
	case wal.HeapUpdate:
		// Only an update within one page shares bytes with the old tuple.
		logged = slices.Clone(data)
		if change.SharesPrefix || change.SharesSuffix {
			logged, err = patched(slot{p, change.OldOffset}, data, change)
		}
		at.set(logged)
	case wal.HeapInPlace:
		if at.logged() != nil {
			logged, err = overwritten(at, data)
			at.set(logged)
		}
	case wal.HeapMultiInsert:
		for i := 0; i < change.Count && err == nil; i++ {
			logged, data, err = wal.NextInserted(data)
			slot{p, change.OffsetOf(i)}.set(slices.Clone(logged))
		}
	}
	return err
}

// AddPages takes over the recovered pages that the catalog lacks, and returns their number.
func (c *Catalog) AddPages(r *PageRecovery) (added int) {
	for key, p := range r.scratch.pages {
		if c.pages[key] == nil {
			c.setPage(key, p)
			added++
		}
	}
	return added
}
