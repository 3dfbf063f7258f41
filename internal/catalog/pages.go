package catalog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/heap"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/wal"
	"github.com/walfeed/walfeed/internal/wire"
)

type pageKey struct {
	file   fileKey
	number uint32
}

// page holds a catalog page's tuples in their logged form. Pruning moves no tuple to another offset,
// and a freed offset is written before it is read, so neither needs replaying.
type page struct {
	// since is where the page was last logged whole.
	since  pg.LSN
	tuples []tuple
}

type tuple struct {
	logged []byte
	// extracted is what the upper layer made of it, kept for when it is updated or deleted.
	extracted *version
}

// slot is a tuple's place. Its zero value is no place.
type slot struct {
	page   *page
	offset uint16
}

func (s slot) set(logged []byte) {
	p := s.page
	if grow := int(s.offset) + 1 - len(p.tuples); grow > 0 {
		p.tuples = append(p.tuples, make([]tuple, grow)...)
	}
	p.tuples[s.offset] = tuple{logged: logged}
}

func (s slot) get() ([]byte, error) {
	if int(s.offset) >= len(s.page.tuples) || len(s.page.tuples[s.offset].logged) < wal.LoggedHeader {
		return nil, fmt.Errorf("the page has no row at offset %d", s.offset)
	}
	return s.page.tuples[s.offset].logged, nil
}

func (s slot) clear() {
	if s.page != nil {
		s.page.tuples[s.offset] = tuple{}
	}
}

// usualTuples is about how many rows a catalog page holds.
const usualTuples = 64

// storedHeader is the size of a tuple's header on a page. Its last five bytes open the logged form.
const storedHeader = 23

// Watches reports whether a page belongs to one of the catalogs that are kept.
func (c *Catalog) Watches(block *wal.Block) bool {
	if block.File.Database != c.dialect.Database || !block.InMainFork() {
		return false
	}
	_, watched := c.watched[c.fileKey(&block.File)]
	return watched
}

var errUnknownPage = errors.New("a catalog page changed without having been logged whole since the last checkpoint, " +
	"as happens while full_page_writes is off: turn it on, run CHECKPOINT, and start over")

func (c *Catalog) pageOf(block *wal.Block) (*page, error) {
	p := c.pages[pageKey{c.fileKey(&block.File), block.Number}]
	if p == nil {
		return nil, errUnknownPage
	}
	return p, nil
}

// RequireKnown fails if the record, after TakeImages, touches a catalog page that was never logged whole.
func (c *Catalog) RequireKnown(record *wal.Record) error {
	for i := range record.Blocks {
		if block := &record.Blocks[i]; c.Watches(block) {
			if _, err := c.pageOf(block); err != nil {
				return err
			}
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
			p.tuples = loggedTuples(slices.Clone(c.image))
		} else {
			p.tuples = make([]tuple, 0, usualTuples)
		}
		k := pageKey{c.fileKey(&block.File), block.Number}
		c.pages[k], c.unsaved.pages[k], took = p, struct{}{}, true
	}
	return took, nil
}

func loggedTuples(image []byte) []tuple {
	tuples := make([]tuple, heap.PageItems(image)+1)
	for offset := 1; offset < len(tuples); offset++ {
		if stored, found := heap.PageTuple(image, uint16(offset)); found && len(stored) >= storedHeader {
			tuples[offset].logged = stored[storedHeader-wal.LoggedHeader:]
		}
	}
	return tuples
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
		if _, watched := c.watched[gone]; watched && file.Database == c.dialect.Database {
			delete(c.watched, gone)
			c.dropPages(func(k pageKey, _ *page) bool { return k.file == gone })
		}
	}
}

func (c *Catalog) dropPages(doomed func(pageKey, *page) bool) {
	for k, p := range c.pages {
		if doomed(k, p) {
			delete(c.pages, k)
			c.unsaved.pages[k] = struct{}{}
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

// dataStart returns where the attributes begin in a logged tuple.
func dataStart(tuple []byte) (int, error) {
	if len(tuple) >= wal.LoggedHeader {
		if start := int(tuple[4]) - storedHeader + wal.LoggedHeader; start >= wal.LoggedHeader && start <= len(tuple) {
			return start, nil
		}
	}
	return 0, errors.New("a row's header is longer than the row")
}

// patched rebuilds an updated tuple, which the WAL gives without the bytes that it shares with the old one.
func patched(from slot, data []byte, change *wal.RowChange) ([]byte, error) {
	old, err := from.get()
	if err != nil || isIgnored(old) {
		return old, err
	}
	in := wire.NewReader(data)
	var prefix, suffix int
	if change.SharesPrefix {
		prefix = int(in.U16())
	}
	if change.SharesSuffix {
		suffix = int(in.U16())
	}
	logged := in.Rest()
	start, err := dataStart(logged)
	oldStart, oldErr := dataStart(old)
	if err = errors.Join(err, oldErr); err != nil {
		return nil, err
	}
	shared := old[oldStart:]
	if prefix > len(shared) || suffix > len(shared) {
		return nil, errors.New("an update shares more with the old row than that row has")
	}
	return slices.Concat(logged[:start], shared[:prefix], logged[start:], shared[len(shared)-suffix:]), nil
}

// overwritten applies an update in place, which logs only the attributes.
func overwritten(at slot, data []byte) ([]byte, error) {
	old, err := at.get()
	if err != nil {
		return nil, err
	}
	start, err := dataStart(old)
	return slices.Concat(old[:start], data), err
}
