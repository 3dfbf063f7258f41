package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// A failover can take back WAL that has been decoded. So each checkpoint also stores how to undo it,
// under the position of the checkpoint before:
//
//	h lsn    that checkpoint's summary, count × (name, existed, value) for the entries that have changed since
const prefixUndo = 'h'

// The oldest undo records are dropped beyond these limits, but the latest few are kept whatever their size.
const (
	mostUndoRecords = 6 * 60 * 60 // six hours of a checkpoint a second
	mostUndoBytes   = 64 << 20
	fewUndoRecords  = 4
)

// ErrCannotRewind says that no checkpoint from before a point is kept.
var ErrCannotRewind = errors.New("the data folder no longer has a checkpoint from before that")

// undoLog lists the stored undo records, from the oldest.
type undoLog struct {
	sync.Mutex
	// loaded is false until the list is first needed, so that opening a folder reads none of them.
	loaded  bool
	records []undoPlace
	bytes   int64
}

type undoPlace struct {
	through pg.LSN
	bytes   int64
}

func (s *Store) loadUndoLog() error {
	log := &s.undo
	if log.loaded {
		return nil
	}
	log.records, log.bytes = nil, 0
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{prefixUndo}, UpperBound: []byte{prefixUndo + 1}})
	if err != nil {
		return err
	}
	for more := iterator.First(); more; more = iterator.Next() {
		place := undoPlace{through: pg.LSN(binary.BigEndian.Uint64(iterator.Key()[1:])), bytes: int64(len(iterator.Value()))}
		log.records, log.bytes = append(log.records, place), log.bytes+place.bytes
	}
	err = iterator.Close()
	log.loaded = err == nil
	return err
}

func (s *Store) forgetUndoLog() {
	s.undo.Lock()
	defer s.undo.Unlock()
	s.undo.loaded = false
}

// get returns nil for a key that is not there.
func (s *Store) get(key []byte) ([]byte, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return append([]byte{}, value...), closer.Close()
}

// addUndo adds to a checkpoint's batch how to undo it. encoded is the summary of the last one.
func (s *Store) addUndo(batch *pebble.Batch, c *checkpoint, encoded []byte) error {
	before, err := decodeSummary(encoded)
	if err != nil {
		return err
	}
	key := numberKey(prefixUndo, before.through)
	undo := undoRecord{summary: encoded}
	if undo.entries, err = s.replacedBy(c.entries); err != nil {
		return err
	}
	// After a checkpoint that did not move, the place has a record already, whose older values count.
	if earlier, err := s.readUndo(before.through); err != nil {
		return err
	} else if earlier != nil {
		undo.summary = earlier.summary
		maps.Copy(undo.entries, earlier.entries)
	}
	value := undo.encode()
	_ = batch.Set(key, value, nil) // it has no index, so it cannot fail
	return s.noteUndo(batch, undoPlace{through: before.through, bytes: int64(len(value))})
}

// replacedBy returns what is stored for those of a checkpoint's entries that differ from it, with nil for nothing.
// Much DDL makes hundreds of thousands, so it reads them in one pass.
func (s *Store) replacedBy(entries map[string][]byte) (map[string][]byte, error) {
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{prefixCheckpoint}, UpperBound: []byte{prefixCheckpoint + 1}})
	if err != nil {
		return nil, err
	}
	replaced := make(map[string][]byte, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var old []byte
		if key := nameKey(prefixCheckpoint, name); iterator.SeekGE(key) && bytes.Equal(iterator.Key(), key) {
			old = append([]byte{}, iterator.Value()...)
		}
		if iterator.Error() != nil { // the next seek would forget it
			break
		}
		if value := entries[name]; !bytes.Equal(old, value) || (old == nil) != (value == nil) {
			replaced[name] = old
		}
	}
	return replaced, iterator.Close()
}

// noteUndo lists a new record, and deletes those for which there is no more room.
func (s *Store) noteUndo(batch *pebble.Batch, place undoPlace) error {
	log := &s.undo
	log.Lock()
	defer log.Unlock()
	if err := s.loadUndoLog(); err != nil {
		return err
	}
	if last := len(log.records) - 1; last >= 0 && log.records[last].through == place.through {
		log.records, log.bytes = log.records[:last], log.bytes-log.records[last].bytes
	}
	log.records, log.bytes = append(log.records, place), log.bytes+place.bytes
	room := min(mostUndoBytes, s.options.Retain/16)
	for len(log.records) > fewUndoRecords && (log.bytes > room || len(log.records) > mostUndoRecords) {
		_ = batch.Delete(numberKey(prefixUndo, log.records[0].through), nil)
		log.records, log.bytes = log.records[1:], log.bytes-log.records[0].bytes
	}
	return nil
}

type undoRecord struct {
	summary []byte
	// entries has nil for one that did not exist.
	entries map[string][]byte
}

func (u *undoRecord) encode() []byte {
	out := wire.AppendUvarint(wire.AppendBytes([]byte(nil), u.summary), len(u.entries))
	for name, value := range u.entries {
		out = wire.AppendBytes(wire.AppendBool(wire.AppendBytes(out, name), value != nil), value)
	}
	return out
}

// readUndo returns nil if there is no record for the place.
func (s *Store) readUndo(through pg.LSN) (*undoRecord, error) {
	encoded, err := s.get(numberKey(prefixUndo, through))
	if err != nil || encoded == nil {
		return nil, err
	}
	in := wire.NewReader(encoded)
	undo := &undoRecord{summary: in.Bytes(), entries: map[string][]byte{}}
	for range in.Count() {
		name, existed, value := string(in.Bytes()), in.Bool(), in.Bytes()
		undo.entries[name] = nil
		if existed {
			undo.entries[name] = append([]byte{}, value...)
		}
	}
	return undo, finished(&in)
}

// earlierCheckpoints returns the positions that undo records lead back to, from the oldest.
func (s *Store) earlierCheckpoints() (places []undoPlace, err error) {
	err = s.use(func() error {
		s.undo.Lock()
		defer s.undo.Unlock()
		err := s.loadUndoLog()
		places = slices.Clone(s.undo.records)
		return err
	})
	return places, err
}

// CheckpointBefore returns the position of the latest earlier checkpoint that is not past lsn, or 0 if none is kept.
func (s *Store) CheckpointBefore(lsn pg.LSN) pg.LSN {
	places, _ := s.earlierCheckpoints() // what cannot be read is not kept
	if i := sort.Search(len(places), func(i int) bool { return places[i].through > lsn }); i > 0 {
		return places[i-1].through
	}
	return 0
}

// Rewind takes the checkpoint and the feed back to the latest checkpoint that is not past lsn, and writes the records,
// all at once. Nothing may have been appended since the last checkpoint, and nobody may be reading.
func (s *Store) Rewind(lsn pg.LSN, records map[string][]byte) error {
	places, err := s.earlierCheckpoints()
	if err != nil {
		return s.explain(err)
	}
	return s.useUnlessStuck(func() error {
		batch := s.db.NewBatch()
		if err := s.addRewind(batch, places, lsn); errors.Is(err, ErrCannotRewind) {
			return err
		} else if err != nil {
			return s.explain(err)
		}
		putAll(batch, prefixRecord, records)
		if err := s.commit(batch, Durable); err != nil {
			return err
		}
		s.forgetUndoLog()
		if err := s.load(); err != nil {
			return s.explain(err)
		}
		return nil
	})
}

func (s *Store) addRewind(batch *pebble.Batch, places []undoPlace, lsn pg.LSN) error {
	now := s.writer.summary
	if now.through <= lsn {
		return nil
	}
	for _, place := range slices.Backward(places) {
		undo, err := s.readUndo(place.through)
		if err != nil {
			return err
		} else if undo == nil {
			return fmt.Errorf("%w: the undo record at %s", errMalformed, place.through)
		}
		// Within a batch the last write wins, which here is the oldest value.
		putAll(batch, prefixCheckpoint, undo.entries)
		_ = batch.Delete(numberKey(prefixUndo, place.through), nil)
		if place.through > lsn {
			continue
		}
		then, err := decodeSummary(undo.summary)
		if err != nil {
			return err
		}
		if done, err := s.addReturn(batch, now, then); done || err != nil {
			return err
		}
	}
	return ErrCannotRewind
}

// addReturn makes an earlier summary the present one. It reports false, and adds nothing, if a transaction
// that was open then has lost blocks since, to an abort or to trimming.
func (s *Store) addReturn(batch *pebble.Batch, now, then summary) (bool, error) {
	blocks := slices.Collect(maps.Keys(now.loose))
	then.start, then.trimmedTime, then.bytes, then.blocks = now.start, now.trimmedTime, now.bytes, now.blocks
	err := s.walkIndex(then.last, func(entry *indexEntry) bool {
		blocks = append(append(blocks, entry.block), entry.spilled...)
		then.bytes, then.blocks = then.bytes-entry.bytes, then.blocks-1
		return true
	})
	later := slices.DeleteFunc(slices.Clone(blocks), func(id stored.BlockID) bool {
		_, wasOpen := then.loose[id]
		return wasOpen
	})
	if err != nil || len(blocks)-len(later) < len(then.loose) {
		return false, err
	}
	if then.start > then.through {
		then.start, then.last = then.through, then.through
	}
	// Block ids are not used again, so the feed's later blocks need only be deleted.
	then.nextBlock = now.nextBlock
	s.deleteBlocks(batch, later, 0)
	_ = batch.DeleteRange(numberKey(prefixIndex, then.last+1), []byte{prefixIndex + 1}, nil)
	_ = batch.Set([]byte{prefixSummary}, then.encode(), nil)
	return true, nil
}

// LastCommit returns the end of the feed's latest commit, or the feed's origin if it has had none.
func (s *Store) LastCommit() pg.LSN {
	s.shared.Lock()
	defer s.shared.Unlock()
	return s.shared.open.last
}
