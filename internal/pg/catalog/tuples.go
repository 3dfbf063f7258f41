package catalog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// page holds a catalog page's tuples in their logged form. Pruning moves no tuple to another offset,
// and a freed offset is written before it is read, so neither needs replaying.
//
// Temporary tables fill pages with rows that are soon gone, so only a tuple that may be needed takes room.
type page struct {
	// since is where the page was last logged whole.
	since pg.LSN
	// tuples rise in offset.
	tuples []tuple
	// ignored says of an offset that it has ignoredTuple.
	ignored []bool
	// packed is the page's entry in a checkpoint, with its image compressed. It stands in for the tuples until open is called.
	packed []byte
}

// pack makes a new page hold a compressed image.
func (p *page) pack(compressed []byte) { p.packed = slices.Concat(p.encode(), compressed) }

// open makes the tuples readable.
func (p *page) open() error {
	if p.packed == nil {
		return nil
	}
	in := wire.NewReader(p.packed)
	in.Uvarint() // since
	in.Uvarint() // no tuples
	image, err := s2.Decode(nil, in.Rest())
	if err != nil {
		return fmt.Errorf("a saved catalog page is damaged: %w", err)
	}
	p.tuples, p.packed = loggedTuples(image), nil
	return nil
}

type tuple struct {
	offset uint16
	logged []byte
	// extracted is what the upper layer made of it, kept for when it is updated or deleted.
	extracted *version
}

// offsets returns a number above every offset in use.
func (p *page) offsets() int {
	if len(p.tuples) == 0 {
		return len(p.ignored)
	}
	return max(len(p.ignored), int(p.tuples[len(p.tuples)-1].offset)+1)
}

// storedHeader is the size of a tuple's header on a page. Its last five bytes open the logged form.
const storedHeader = 23

func loggedTuples(image []byte) []tuple {
	items := heap.PageItems(image)
	tuples := make([]tuple, 0, items)
	for offset := uint16(1); int(offset) <= items; offset++ {
		if stored, found := heap.PageTuple(image, offset); found && len(stored) >= storedHeader {
			tuples = append(tuples, tuple{offset: offset, logged: stored[storedHeader-wal.LoggedHeader:]})
		}
	}
	return tuples
}

// slot is a tuple's place. Its zero value is no place.
type slot struct {
	page   *page
	offset uint16
}

// search returns where the slot's tuple is or belongs. It starts from the end, where DDL mostly works.
func (s slot) search() (index int, found bool) {
	tuples := s.page.tuples
	for index = len(tuples); index > 0 && tuples[index-1].offset >= s.offset; {
		index--
	}
	return index, index < len(tuples) && tuples[index].offset == s.offset
}

// tuple returns what is there, valid until the page changes, or nil for nothing or for ignoredTuple.
func (s slot) tuple() *tuple {
	if i, found := s.search(); found {
		return &s.page.tuples[i]
	}
	return nil
}

func (s slot) isIgnored() bool {
	return int(s.offset) < len(s.page.ignored) && s.page.ignored[s.offset]
}

// logged returns nil if nothing is there.
func (s slot) logged() []byte {
	if s.isIgnored() {
		return ignoredTuple
	}
	if t := s.tuple(); t != nil {
		return t.logged
	}
	return nil
}

func (s slot) get() ([]byte, error) {
	if logged := s.logged(); len(logged) >= wal.LoggedHeader {
		return logged, nil
	}
	return nil, fmt.Errorf("the page has no row at offset %d", s.offset)
}

func (s slot) set(logged []byte) {
	s.clear()
	switch p := s.page; {
	case isIgnored(logged):
		if lacking := int(s.offset) + 1 - len(p.ignored); lacking > 0 {
			p.ignored = append(p.ignored, make([]bool, lacking)...)
		}
		p.ignored[s.offset] = true
	case len(logged) > 0:
		i, _ := s.search()
		p.tuples = slices.Insert(p.tuples, i, tuple{offset: s.offset, logged: logged})
	}
}

func (s slot) clear() {
	p := s.page
	if int(s.offset) < len(p.ignored) {
		p.ignored[s.offset] = false
	}
	if i, found := s.search(); found {
		p.tuples = slices.Delete(p.tuples, i, i+1)
	}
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
