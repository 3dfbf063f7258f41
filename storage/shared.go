package storage

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/serve/status"
)

// shared is the end of the feed as readers see it. The lock is never held over I/O.
type shared struct {
	sync.Mutex
	// open describes tail, whose bytes do not change, though more may follow them.
	open indexEntry
	tail []byte
	// recent has the sealed blocks whose index entries are not in Pebble yet, in order.
	recent []indexEntry
	// unwritten has every block that is not in Pebble yet.
	unwritten map[stored.BlockID]unwrittenBlock
	// cache has the latest blocks as they are read; cached has their ids from the oldest.
	cache      map[stored.BlockID][]byte
	cached     []stored.BlockID
	cacheBytes int64
	// readers counts the cursors that are in each cached or open block. One without any is recycled when it is evicted.
	readers map[stored.BlockID]int
	large   largeBlocks
	holds   map[string]pg.LSN
	// ageHolds are in the way only of trimming by age.
	ageHolds map[string]pg.LSN
	// trimmedTime is the summary's.
	trimmedTime pg.Timestamp
	// grown tells of a change of through, and readable of one of the lesser of through and completed.
	grown, readable signal

	// These are written under the lock, and read by the status without it.
	origin, start, through atomic.Uint64
	completed              atomic.Uint64
	bytes, blocks          atomic.Int64
	memoryReads, diskReads atomic.Uint64
	// stuckAt is the hold that limited the last trimming, or 0.
	stuckAt atomic.Uint64
	// oldest describes the first block of the feed, if it is trimmed by age and has one on disk.
	oldest atomic.Pointer[indexEntry]
}

// noLimit is completed while nobody completes rows.
const noLimit = uint64(pg.MaxLSN)

type unwrittenBlock struct {
	data   []byte
	packed bool
	// slab, unless it is nil, holds the packed data, which may be read only as one of its users.
	slab *slab
	// large lets the cursors that come before a large block is packed share it with those that come after.
	large *largeBlock
}

func (h *shared) reset(m *summary, a *appender) {
	h.Lock()
	defer h.Unlock()
	h.open, h.tail, h.recent, h.cached, h.cacheBytes = a.open, nil, nil, nil, 0
	h.unwritten, h.cache, h.holds = map[stored.BlockID]unwrittenBlock{}, map[stored.BlockID][]byte{}, map[string]pg.LSN{}
	h.ageHolds, h.trimmedTime = map[string]pg.LSN{}, m.trimmedTime
	h.readers, h.large = map[stored.BlockID]int{}, largeBlocks{}
	h.origin.Store(uint64(m.origin))
	h.start.Store(uint64(m.start))
	h.through.Store(uint64(m.through))
	h.bytes.Store(m.bytes)
	h.blocks.Store(m.blocks)
	h.oldest.Store(nil)
}

func (h *shared) addSpilled(id stored.BlockID, data []byte, cacheLimit int64) {
	h.Lock()
	defer h.Unlock()
	h.add(id, data, cacheLimit)
}

func (h *shared) addSealed(entry indexEntry, data []byte, a *appender, cacheLimit int64) {
	h.Lock()
	defer h.Unlock()
	h.add(entry.block, data, cacheLimit)
	h.recent = append(h.recent, entry)
	h.show(a, entry.last)
}

func (h *shared) add(id stored.BlockID, data []byte, cacheLimit int64) {
	const overhead = 64
	block := unwrittenBlock{data: data}
	if len(data) > largeSize {
		block.large = h.large.add(id, data)
	}
	h.unwritten[id], h.cache[id], h.cached = block, data, append(h.cached, id)
	h.cacheBytes += int64(cap(data)) + overhead
	for h.cacheBytes > cacheLimit && len(h.cached) > 0 {
		oldest := h.cached[0]
		h.cacheBytes -= int64(cap(h.cache[oldest])) + overhead
		if waiting, unwritten := h.unwritten[oldest]; h.readers[oldest] == 0 && (!unwritten || waiting.packed) {
			stored.Recycle(h.cache[oldest])
		}
		delete(h.cache, oldest)
		delete(h.readers, oldest)
		h.cached = h.cached[1:]
	}
}

// enter notes that a cursor has left the block that it was in, if any, for another, or for none with 0.
func (h *shared) enter(in *stored.BlockID, id stored.BlockID) {
	if h.readers[*in] > 0 {
		h.readers[*in]--
	}
	if *in = id; id != 0 {
		h.readers[id]++
	}
}

func (h *shared) publish(a *appender, through pg.LSN) {
	h.Lock()
	defer h.Unlock()
	h.show(a, through)
}

func (h *shared) show(a *appender, through pg.LSN) {
	if a.withholding {
		return
	}
	h.open, h.tail = a.open, a.tail
	if uint64(through) <= h.through.Load() {
		return
	}
	wasComplete := h.completed.Load() > h.through.Load()
	h.through.Store(uint64(through))
	h.grown.notify()
	if wasComplete {
		h.readable.notify()
	}
}

func (h *shared) setPacked(id stored.BlockID, packed []byte, in *slab) {
	h.Lock()
	defer h.Unlock()
	h.unwritten[id] = unwrittenBlock{data: packed, packed: true, slab: in}
}

// setWritten says that Pebble now has these blocks, and the index entries up to last.
func (h *shared) setWritten(blocks []job, last pg.LSN) {
	h.Lock()
	defer h.Unlock()
	for _, j := range blocks {
		h.unwritten[j.block].slab.release()
		delete(h.unwritten, j.block)
	}
	h.recent = slices.DeleteFunc(h.recent, func(e indexEntry) bool { return e.last <= last })
}

// Start returns the point after which the feed has every commit.
func (s *Store) Start() pg.LSN { return pg.LSN(s.shared.start.Load()) }

// Trimmed reports whether the feed has lost its beginning.
func (s *Store) Trimmed() bool { return s.shared.start.Load() > s.shared.origin.Load() }

// Through returns the point up to which the feed has every commit.
func (s *Store) Through() pg.LSN { return pg.LSN(s.shared.through.Load()) }

// Status describes the feed, without taking a lock.
func (s *Store) Status() status.Feed {
	h := &s.shared
	return status.Feed{
		Start: s.Start(), End: s.Through(), Bytes: s.size(), RetainBytes: s.options.Retain, Blocks: h.blocks.Load(),
		MemoryReads: h.memoryReads.Load(), DiskReads: h.diskReads.Load(),
	}
}
