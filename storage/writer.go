package storage

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// Blocks pass through two goroutines, in order: one compresses and one writes.
const (
	// The queues are bounded in bytes, because one large row makes a large block. The second is
	// long enough that decoding goes on while a table is synced.
	packQueueBytes  = 8 << 20
	writeQueueBytes = 24 << 20
	queueLength     = 1024
	// Blocks are written once, as a table that Pebble ingests, when there are tableSize bytes of them.
	// A table costs three syncs, so a writer that is behind takes up to largestTable.
	// At a checkpoint smallestTable is enough, and fewer go through Pebble's log.
	tableSize     = 8 << 20
	largestTable  = 24 << 20
	smallestTable = 512 << 10
)

// job is a block, with its index entry if it belongs to the feed, or else a checkpoint.
type job struct {
	block      stored.BlockID
	data       []byte
	entry      *indexEntry
	checkpoint *checkpoint
}

// queue passes jobs on in order, and makes the sender wait while it holds too many bytes.
type queue struct {
	jobs  chan job
	room  *semaphore.Weighted
	limit int64
}

func newQueue(bytes int64) *queue {
	return &queue{make(chan job, queueLength), semaphore.NewWeighted(bytes), bytes}
}

func (q *queue) weight(j job) int64 { return min(int64(cap(j.data)), q.limit) }

// writer is the state of the goroutine that writes.
type writer struct {
	toPack, toWrite *queue
	summary         summary
	pending         []job
	pendingBytes    int
	index           []*indexEntry
	tableBuffer     []byte
	// diskReads is their count when the last table was written.
	diskReads uint64
	// failure is sticky: after a lost block no checkpoint may succeed.
	failure error
	// deleted has the blocks whose space has not been claimed back yet.
	deleted      []span
	deletedBytes int64
	toCompact    chan []span
}

var errAbandoned = errors.New("the data folder is being closed")

func (s *Store) startWorkers() {
	w := &s.writer
	w.toPack, w.toWrite, w.toCompact = newQueue(packQueueBytes), newQueue(writeQueueBytes), make(chan []span, 1)
	w.toCompact <- w.deleted
	w.deleted = nil
	var p slabPacker
	var lister stored.Lister
	consume(s, w.toPack.jobs, func(j job) {
		defer w.toPack.room.Release(w.toPack.weight(j))
		if j.entry != nil {
			j.entry.storedAt = pg.TimestampOf(time.Now())
			j.entry.tables, j.entry.listsTables = lister.Tables(j.data)
		}
		if j.checkpoint == nil {
			var in *slab
			j.data, in = p.pack(j.data)
			s.shared.setPacked(j.block, j.data, in)
		}
		s.send(w.toWrite, j)
	})
	consume(s, w.toWrite.jobs, s.write)
	consume(s, w.toCompact, s.compact)
}

func consume[T any](s *Store, items <-chan T, handle func(T)) {
	s.workers.Go(func() {
		for {
			select {
			case item := <-items:
				if s.closing.Err() == nil {
					handle(item)
				}
			case <-s.closing.Done():
				return
			}
		}
	})
}

func (s *Store) enqueue(j job) { s.send(s.writer.toPack, j) }

func (s *Store) send(to *queue, j job) {
	if to.room.Acquire(s.closing, to.weight(j)) != nil {
		return
	}
	select {
	case to.jobs <- j:
	case <-s.closing.Done():
	}
}

func (s *Store) write(j job) {
	w := &s.writer
	defer w.toWrite.room.Release(w.toWrite.weight(j))
	switch {
	case w.failure != nil:
	case j.checkpoint != nil:
		w.failure = s.writeCheckpoint(j.checkpoint)
	default:
		w.failure = s.writeBlock(j)
	}
	if j.checkpoint != nil {
		j.checkpoint.done <- w.failure
	}
}

func (s *Store) writeBlock(j job) error {
	w := &s.writer
	w.pending, w.pendingBytes = append(w.pending, j), w.pendingBytes+len(j.data)
	if j.entry == nil {
		w.summary.loose[j.block] = int64(len(j.data))
	} else {
		j.entry.bytes = int64(len(j.data))
		for _, id := range j.entry.spilled {
			j.entry.bytes += w.summary.loose[id]
			delete(w.summary.loose, id)
		}
		w.index = append(w.index, j.entry)
		s.resize(j.entry.bytes, 1)
	}
	if w.pendingBytes >= largestTable || w.pendingBytes >= tableSize && len(w.toWrite.jobs) == 0 {
		return s.ingest()
	}
	return nil
}

func (s *Store) resize(bytes, blocks int64) {
	m := &s.writer.summary
	m.bytes, m.blocks = m.bytes+bytes, m.blocks+blocks
	s.shared.bytes.Store(m.bytes)
	s.shared.blocks.Store(m.blocks)
}

// ingest writes the pending blocks as one table. Their keys are new, so it goes to the last level and stays there.
func (s *Store) ingest() error {
	w := &s.writer
	slices.SortFunc(w.pending, func(a, b job) int { return cmp.Compare(a.block, b.block) })
	const blockSize = 1 // each block is checksummed alone, so damage to one spares its neighbours
	err := s.ingestTable(blockSize, s.willBeRead(), func(yield func(key, value []byte) bool) {
		for _, j := range w.pending {
			if !yield(numberKey(prefixBlock, j.block), j.data) {
				return
			}
		}
	})
	if err == nil {
		s.finishPending(0)
	}
	return err
}

// willBeRead reports whether the pending blocks are likely to be read from their table:
// because they begin with a transaction that is still open, or because a reader is behind.
func (s *Store) willBeRead() bool {
	w := &s.writer
	_, open := w.summary.loose[w.pending[0].block]
	reads := s.shared.diskReads.Load()
	behind := reads != w.diskReads
	w.diskReads = reads
	return open || behind
}

func (s *Store) finishPending(indexedThrough pg.LSN) {
	w := &s.writer
	s.shared.setWritten(w.pending, indexedThrough)
	clear(w.pending)
	w.pending, w.pendingBytes = w.pending[:0], 0
}
