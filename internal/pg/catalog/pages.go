package catalog

import (
	"errors"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// pageKey has no padding, so a map hashes it in one step.
type pageKey struct {
	file   fileKey
	number uint64
}

func (c *Catalog) pageKey(block *wal.Block) pageKey {
	return pageKey{c.fileKey(&block.File), uint64(block.Number)}
}

// Watches reports whether a page belongs to one of the catalogs that are kept.
func (c *Catalog) Watches(block *wal.Block) bool {
	if block.File.Database != c.dialect.Database || !block.InMainFork() {
		return false
	}
	_, watched := c.watched.Lookup(c.fileKey(&block.File))
	return watched
}

// ErrUnknownPage leaves the catalog as it was before the record. See [PageRecovery].
var ErrUnknownPage = errors.New("a catalog page changed without having been logged whole since the last checkpoint, " +
	"as happens while full_page_writes is off: turn it on, run CHECKPOINT, and start over")

// recentPage is the page of one catalog that was last used, as the next change is likely to be there too.
type recentPage struct {
	key  pageKey
	page *page
	// unsaved says that the next checkpoint is known to write it.
	unsaved bool
}

// pageOf returns a page of a catalog. If written, the next checkpoint saves it.
func (c *Catalog) pageOf(k kind, key pageKey, written bool) (*page, error) {
	recent := &c.recent[k]
	if recent.key != key || recent.page == nil {
		p := c.pages[key]
		if p == nil {
			return nil, ErrUnknownPage
		} else if err := p.open(); err != nil {
			return nil, err
		}
		*recent = recentPage{key: key, page: p}
	}
	if written && !recent.unsaved {
		c.unsaved.pages[key], recent.unsaved = struct{}{}, true
	}
	return recent.page, nil
}

// setPage adds, replaces or, given nil, drops a page.
func (c *Catalog) setPage(key pageKey, p *page) {
	if c.pages[key] = p; p == nil {
		delete(c.pages, key)
	}
	c.unsaved.pages[key], c.recent = struct{}{}, [kinds]recentPage{}
}

// RequireKnown fails if the record, after TakeImages, touches a catalog page that was never logged whole.
func (c *Catalog) RequireKnown(record *wal.Record) error {
	for i := range record.Blocks {
		block := &record.Blocks[i]
		if c.Watches(block) && c.pages[c.pageKey(block)] == nil {
			return ErrUnknownPage
		}
	}
	return nil
}

// TakeImages keeps the catalog pages that a parsed record of any kind carries whole, or starts anew.
func (c *Catalog) TakeImages(record *wal.Record) (took bool, err error) {
	for i := range record.Blocks {
		block := &record.Blocks[i]
		if !block.HasImage() && !block.StartsEmpty() || !c.Watches(block) {
			continue
		}
		p := &page{since: record.Start}
		if block.HasImage() {
			if err := block.RestoreImage(c.image, &c.decompressor); err != nil {
				return took, record.Malformed(err)
			}
			if record.Manager == wal.ManagerHeap {
				p.tuples = loggedTuples(slices.Clone(c.image))
			} else {
				// Reading or vacuuming a large catalog logs thousands of pages, of which few will ever change.
				c.packing = s2.Encode(c.packing[:cap(c.packing)], c.image)
				p.pack(c.packing)
			}
		}
		c.setPage(c.pageKey(block), p)
		took = true
	}
	return took, nil
}

// keptPages is how many pages outlive a checkpoint. Until its own first checkpoint begins, a promoted standby
// goes by the redo pointer of its last restartpoint, which may be older, and so logs fewer pages whole.
const keptPages = 1024

// ForgetPagesBefore drops the pages that a checkpoint with this redo pointer will cause to be logged whole again,
// but for the most recent ones.
func (c *Catalog) ForgetPagesBefore(redo pg.LSN) {
	if len(c.pages) <= keptPages {
		return
	}
	ages := make([]pg.LSN, 0, len(c.pages))
	for _, p := range c.pages {
		ages = append(ages, p.since)
	}
	slices.Sort(ages)
	cut := min(redo, ages[len(ages)-keptPages])
	c.dropPages(func(_ pageKey, p *page) bool { return p.since < cut })
}

// ForgetFiles stops watching files that the server has deleted, as it may reuse their numbers.
func (c *Catalog) ForgetFiles(files []wal.File) {
	for _, file := range files {
		gone := c.fileKey(&file)
		if _, watched := c.watched.Lookup(gone); watched && file.Database == c.dialect.Database {
			c.watched.Delete(gone)
			c.dropPages(func(k pageKey, _ *page) bool { return k.file == gone })
		}
	}
}

func (c *Catalog) dropPages(doomed func(pageKey, *page) bool) {
	for k, p := range c.pages {
		if doomed(k, p) {
			c.setPage(k, nil)
		}
	}
}

// Relocate follows the database to another tablespace, and reports whether it was dropped instead.
func (c *Catalog) Relocate(event wal.DatabaseEvent) (dropped bool) {
	if event.CopiedTo != 0 {
		c.movingTo = event.CopiedTo
	}
	if !slices.Contains(event.RemovedFrom, c.tablespace) {
		return false
	}
	if c.movingTo == 0 || slices.Contains(event.RemovedFrom, c.movingTo) {
		return true
	}
	c.tablespace, c.movingTo = c.movingTo, 0
	return false
}

// IsMoving reports whether the database has been copied to another tablespace, and may have moved there.
func (c *Catalog) IsMoving() bool { return c.movingTo != 0 }

// SettleMove learns from a change to a file how that move has ended. The record that removes the old directory says so
// too, but a crash just after the commit leaves it unwritten. Until the catalog has changed in one of the two
// tablespaces, the database has no file in the other.
func (c *Catalog) SettleMove(file *wal.File) {
	if file.Database == c.dialect.Database && (file.Tablespace == c.tablespace || file.Tablespace == c.movingTo) {
		c.tablespace, c.movingTo = file.Tablespace, 0
	}
}
