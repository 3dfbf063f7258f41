package storage

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/cockroachdb/pebble/v2"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// Errors of reading the feed, which trying again does not mend.
var (
	ErrTrimmed = errors.New("is no longer retained")
	ErrDamaged = errors.New("is damaged")
)

func (s *Store) trimmed(lsn pg.LSN) error {
	return fmt.Errorf("the feed after %s %w: it now starts after %s", lsn, ErrTrimmed, s.Start())
}

// cursor reads the feed for one reader. It holds nothing back.
type cursor struct {
	store *Store
	// wanted, if set, lets the cursor pass over blocks that have no such table.
	wanted func(feed.Name) bool
	// after is the point up to which the feed has been returned, and current the block of the last run.
	after   pg.LSN
	current indexEntry
	// offset is how much of that block has been returned.
	offset  int
	records slot
	// Spilled blocks take these slots in turn. The present one is in spilled[turn], and those of ahead follow it.
	spilled [stored.Lookahead + 1]slot
	turn    int
	ahead   []chan loaded
}

type loaded struct {
	block []byte
	err   error
}

// slot is where a cursor keeps one block: in a buffer of its own, in the store's memory, or shared with other cursors.
type slot struct {
	buffer []byte
	large  *largeBlock
	in     stored.BlockID
}

func (c *cursor) Next() (stored.Run, error) {
	s, h := c.store, &c.store.shared
	c.records.large, c.spilled[c.turn].large = nil, nil
	h.Lock()
	entry, data, through := h.open, h.tail, s.Through()
	sealed := c.after < entry.after
	found := sealed && len(h.recent) > 0 && h.recent[0].after <= c.after
	if found {
		entry = h.recent[sort.Search(len(h.recent), func(i int) bool { return h.recent[i].last > c.after })]
	}
	if !sealed {
		h.enter(&c.records.in, entry.block)
	}
	h.Unlock()

	var err error
	switch {
	case c.after < s.Start():
		return stored.Run{}, s.trimmed(c.after)
	case sealed:
		if !found {
			entry, err = s.entryAfter(c.after, c.wanted)
		}
		if err == nil {
			data, err = c.load(&c.records, entry.block, &entry)
		}
		if through = entry.last; err != nil {
			return stored.Run{}, err
		}
	case c.after >= entry.last:
		// Nothing new, and a reader that is ahead of the feed must not go back.
		c.after = max(c.after, through)
		return stored.Run{Through: through}, nil
	default:
		h.memoryReads.Add(1)
	}
	if entry.block != c.current.block {
		c.offset = 0
	}
	run := stored.Run{Records: data[c.offset:], StartsBlock: c.offset == 0, Through: through}
	c.after, c.current, c.offset = through, entry, len(data)
	return run, nil
}

// Spilled reads ahead once a block is not in the cache, so that a large transaction is unpacked beside its delivery.
func (c *cursor) Spilled(id stored.BlockID, next []stored.BlockID) ([]byte, error) {
	var got loaded
	c.spilled[c.turn].large = nil
	if len(c.ahead) == 0 {
		got.block, got.err = c.load(&c.spilled[c.turn], id, &c.current)
	} else {
		got, c.ahead, c.turn = <-c.ahead[0], c.ahead[1:], (c.turn+1)%len(c.spilled)
	}
	for cached := c.spilled[c.turn].in != 0; !cached && got.err == nil && len(c.ahead) < len(next); {
		done, entry, id := make(chan loaded, 1), c.current, next[len(c.ahead)]
		c.ahead = append(c.ahead, done)
		at := &c.spilled[(c.turn+len(c.ahead))%len(c.spilled)]
		go func() {
			block, err := c.load(at, id, &entry)
			done <- loaded{block, err}
		}()
	}
	return got.block, got.err
}

// load returns a block that belongs to an entry. It takes the place of the last in that slot.
func (c *cursor) load(at *slot, id stored.BlockID, entry *indexEntry) (_ []byte, err error) {
	s, h := c.store, &c.store.shared
	h.Lock()
	block, inMemory := h.unwritten[id]
	if data, cached := h.cache[id]; cached {
		block, inMemory = unwrittenBlock{data: data}, true
		h.enter(&at.in, id)
	} else {
		h.enter(&at.in, 0)
	}
	at.large = h.large[id].Value()
	pinned := block.slab.use() // under the lock, or the writer could release it first
	defer pinned.release()
	h.Unlock()

	data := block.data
	switch {
	case at.large != nil && at.large.whole.Load():
		h.memoryReads.Add(1)
		data = at.large.data
	case !inMemory:
		h.diskReads.Add(1)
		data, err = s.readBlock(at, id)
	case block.packed:
		h.memoryReads.Add(1)
		data, err = h.unpackInto(at, id, block.data)
	default:
		h.memoryReads.Add(1)
	}
	switch {
	case err == nil:
		return data, nil
	case entry.last <= s.Start():
		return nil, s.trimmed(entry.after)
	case !isDamage(err):
		return nil, s.explain(err)
	}
	return nil, fmt.Errorf("block %d of the stored feed, with the commits after %s and up to %s, %w: %w", id, entry.after, entry.last, ErrDamaged, err)
}

func (s *Store) readBlock(at *slot, id stored.BlockID) (block []byte, err error) {
	err = s.use(func() error {
		packed, closer, err := s.db.Get(numberKey(prefixBlock, id))
		if err != nil {
			return err
		}
		block, err = s.shared.unpackInto(at, id, packed)
		return errors.Join(err, closer.Close())
	})
	return block, err
}

// entryAfter returns the stored entry that has the first commit after lsn.
// With wanted, it goes on to the first that may have such a table, or else to the last.
func (s *Store) entryAfter(lsn pg.LSN, wanted func(feed.Name) bool) (first indexEntry, err error) {
	reached := lsn
	err = s.use(func() error {
		return s.walkIndex(lsn, func(entry *indexEntry) bool {
			if entry.after > reached {
				return false
			}
			first, reached = *entry, entry.last
			return wanted != nil && entry.listsTables && !slices.ContainsFunc(entry.tables, wanted)
		})
	})
	switch {
	case err == nil && first.block != 0:
		return first, nil
	case lsn < s.Start():
		return first, s.trimmed(lsn)
	case err == nil:
		err = errMalformed
	case !isDamage(err):
		return first, s.explain(err)
	}
	return first, fmt.Errorf("the index of the stored feed after %s %w: %w", lsn, ErrDamaged, err)
}

// walkIndex visits the stored entries with commits after lsn, for as long as visit returns true.
func (s *Store) walkIndex(lsn pg.LSN, visit func(*indexEntry) bool) error {
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: numberKey(prefixIndex, lsn+1), UpperBound: []byte{prefixIndex + 1}})
	if err != nil {
		return err
	}
	for more := iterator.First(); more; more = iterator.Next() {
		var entry indexEntry
		if entry, err = decodeIndexEntry(iterator.Key(), iterator.Value()); err != nil || !visit(&entry) {
			break
		}
	}
	return errors.Join(err, iterator.Close())
}

// BlockAt returns the point after which the first block with a commit at or after a time begins.
func (s *Store) BlockAt(at pg.Timestamp) (pg.LSN, error) {
	after := s.Start()
	err := s.use(func() error {
		return s.walkIndex(after, func(entry *indexEntry) bool {
			if entry.time < at {
				after = entry.last
			}
			return entry.time < at
		})
	})
	if err != nil {
		return 0, s.explain(err)
	}
	return after, nil
}
