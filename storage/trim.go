package storage

import (
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
)

// Hold keeps the feed after lsn from being trimmed, until the holder moves or releases it.
// It fails with [ErrTrimmed] if part of that is gone already.
func (s *Store) Hold(holder string, lsn pg.LSN) error {
	h := &s.shared
	h.Lock()
	defer h.Unlock()
	if lsn < s.Start() {
		return s.trimmed(lsn)
	}
	h.holds[holder] = lsn
	return nil
}

// Release ends a hold.
func (s *Store) Release(holder string) {
	s.shared.Lock()
	defer s.shared.Unlock()
	delete(s.shared.holds, holder)
}

// Slowest returns the holder that is furthest behind, or "" and [pg.MaxLSN].
func (s *Store) Slowest() (holder string, lsn pg.LSN) {
	s.shared.Lock()
	defer s.shared.Unlock()
	return s.shared.slowest()
}

func (h *shared) slowest() (holder string, lsn pg.LSN) {
	lsn = pg.MaxLSN
	for name, held := range h.holds {
		if cmp.Or(cmp.Compare(held, lsn), cmp.Compare(name, holder)) < 0 {
			holder, lsn = name, held
		}
	}
	return holder, lsn
}

// Overfull reports whether the feed is larger than it may be. A checkpoint mends that, unless a hold is in the way.
func (s *Store) Overfull() bool { return s.shared.bytes.Load() > s.options.Retain }

// trim deletes the oldest blocks that nobody holds. It goes a little below the limit, so that it runs seldom.
func (s *Store) trim() error {
	defer s.reclaim()
	if !s.Overfull() {
		return nil
	}
	_, held := s.Slowest()
	if s.shared.stuckAt.Store(0); held < s.writer.summary.last {
		s.shared.stuckAt.Store(uint64(held))
	}
	excess := s.writer.summary.bytes - (s.options.Retain - s.options.Retain/16)
	var blocks []feed.BlockID
	var freed, entries int64
	start := s.Start()
	err := s.walkIndex(start, func(entry *indexEntry) bool {
		if entry.last > held || freed >= excess {
			return false
		}
		blocks = append(append(blocks, entry.block), entry.spilled...)
		start, freed, entries = entry.last, freed+entry.bytes, entries+1
		return true
	})
	if err != nil || entries == 0 || !s.moveStart(start) {
		return err
	}
	s.resize(-freed, -entries)
	s.writer.summary.start = start
	batch := s.db.NewBatch() // it has no index, so adding to it cannot fail
	_ = batch.DeleteRange([]byte{prefixIndex}, numberKey(prefixIndex, start+1), nil)
	_ = batch.Set([]byte{prefixSummary}, s.writer.summary.encode(), nil)
	s.deleteBlocks(batch, blocks, freed)
	return s.commit(batch, Eventual)
}

// moveStart gives up the feed up to start, unless someone has taken hold of it meanwhile.
func (s *Store) moveStart(start pg.LSN) bool {
	h := &s.shared
	h.Lock()
	defer h.Unlock()
	if _, held := h.slowest(); held < start {
		return false
	}
	h.start.Store(uint64(start))
	return true
}

// deleteBlocks uses one range for each run of ids, which lets Pebble drop whole tables unread.
func (s *Store) deleteBlocks(batch *pebble.Batch, ids []feed.BlockID, bytes int64) {
	if len(ids) == 0 {
		return
	}
	slices.Sort(ids)
	w := &s.writer
	w.deleted = [2]feed.BlockID{min(ids[0], cmp.Or(w.deleted[0], ids[0])), max(ids[len(ids)-1], w.deleted[1])}
	w.deletedBytes += bytes
	for len(ids) > 0 {
		run := 1
		for run < len(ids) && ids[run] == ids[run-1]+1 {
			run++
		}
		_ = batch.DeleteRange(numberKey(prefixBlock, ids[0]), numberKey(prefixBlock, ids[run-1]+1), nil)
		ids = ids[run:]
	}
}

// reclaim asks for the space of the deleted blocks, which Pebble would otherwise keep for as long as little is written.
func (s *Store) reclaim() {
	const worthwhile = 4 << 20
	w := &s.writer
	if w.deletedBytes >= min(worthwhile, s.options.Retain/16+1) {
		select {
		case w.toCompact <- w.deleted:
			w.deleted, w.deletedBytes = [2]feed.BlockID{}, 0
		default:
		}
	}
}

func (s *Store) compact(span [2]feed.BlockID) {
	err := s.db.Compact(s.closing, numberKey(prefixBlock, span[0]), numberKey(prefixBlock, span[1]+1), false)
	if err != nil && s.closing.Err() == nil {
		s.options.Log.Warn().Msgf("the space of the trimmed feed cannot be claimed back: %v", s.explain(err))
	}
}

// CanTrim reports whether a checkpoint might make an overfull feed smaller, as the holds have moved since the last try.
func (s *Store) CanTrim() bool {
	_, held := s.Slowest()
	return s.Overfull() && uint64(held) != s.shared.stuckAt.Load()
}
