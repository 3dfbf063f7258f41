package storage

import (
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

type checkpoint struct {
	entries       map[string][]byte
	last, through pg.LSN
	nextBlock     stored.BlockID
	discarded     []stored.BlockID
	done          chan error
}

// size estimates what the entries take in a batch.
func (c *checkpoint) size() (bytes int) {
	const framing = 5
	for name, value := range c.entries {
		bytes += framing + len(name) + len(value)
	}
	return bytes
}

func (s *Store) writeCheckpoint(c *checkpoint) error {
	w := &s.writer
	before, err := s.get([]byte{prefixSummary})
	switch {
	case err != nil:
		return s.explain(err)
	case before == nil:
		err = s.ingestFirstCheckpoint(c)
	default:
		err = s.commitCheckpoint(c, before)
	}
	if err != nil {
		return err
	}
	w.index = nil
	s.finishPending(c.last)
	if err := s.trim(); err != nil {
		return err
	}
	s.reclaim()
	s.keepReserve()
	return nil
}

// commitCheckpoint writes a checkpoint as one batch. before is the stored summary of the last one.
func (s *Store) commitCheckpoint(c *checkpoint, before []byte) error {
	w := &s.writer
	if w.pendingBytes >= smallestTable {
		if err := s.ingest(); err != nil {
			return err
		}
	}
	batch := s.db.NewBatch() // it has no index, so adding to it cannot fail
	if size := c.size() + w.pendingBytes; size > largeSize {
		// A batch grows by doubling, which after much DDL takes three times its size. An empty one is always valid.
		_ = batch.SetRepr(make([]byte, batchrepr.HeaderLen, size+size/32))
	}
	for _, j := range w.pending {
		_ = batch.Set(numberKey(prefixBlock, j.block), j.data, nil)
	}
	for _, entry := range w.index {
		_ = batch.Set(numberKey(prefixIndex, entry.last), entry.encode(), nil)
	}
	s.deleteDiscarded(batch, c)
	if err := s.addUndo(batch, c, before); err != nil {
		return s.explain(err)
	}
	putAll(batch, prefixCheckpoint, c.entries)
	c.entries = nil // they can take much memory, and the commit takes time
	_ = batch.Set([]byte{prefixSummary}, s.advanceSummary(c), nil)
	return s.commit(batch, Durable)
}

// ingestFirstCheckpoint writes a checkpoint as one table. The first has the whole catalog, which as a batch Pebble
// would hold in memory twice more, and read from its log at each start.
func (s *Store) ingestFirstCheckpoint(c *checkpoint) error {
	w := &s.writer
	// Nothing refers to a block yet, so the blocks need not change in the same write.
	if len(w.pending) > 0 {
		if err := s.ingest(); err != nil {
			return err
		}
	}
	batch := s.db.NewBatch()
	s.deleteDiscarded(batch, c)
	if err := s.commit(batch, Eventual); err != nil {
		return err
	}
	// Earlier writes must be durable no later than the table.
	if err := s.db.Flush(); err != nil {
		return s.explain(err)
	}
	// The prefixes come in their order. With no summary there are no entries, so none needs deleting.
	const blockSize = 4 << 10
	return s.ingestTable(blockSize, true, func(yield func(key, value []byte) bool) {
		for _, name := range slices.Sorted(maps.Keys(c.entries)) {
			if value := c.entries[name]; value != nil && !yield(nameKey(prefixCheckpoint, name), value) {
				return
			}
		}
		for _, entry := range w.index {
			if !yield(numberKey(prefixIndex, entry.last), entry.encode()) {
				return
			}
		}
		yield([]byte{prefixSummary}, s.advanceSummary(c))
	})
}

func (s *Store) deleteDiscarded(batch *pebble.Batch, c *checkpoint) {
	loose := s.writer.summary.loose
	var freed int64
	for _, id := range c.discarded {
		freed += loose[id]
		delete(loose, id)
	}
	s.deleteBlocks(batch, c.discarded, freed)
}

// advanceSummary brings the summary up to a checkpoint, and returns its stored form.
func (s *Store) advanceSummary(c *checkpoint) []byte {
	m := &s.writer.summary
	m.origin = pg.LSN(s.shared.origin.Load())
	m.nextBlock, m.start, m.last, m.through = c.nextBlock, s.Start(), c.last, max(c.through, s.Start())
	return m.encode()
}
