package storage

import (
	"sync"
	"sync/atomic"
)

const slabSize = 2 << 20

// slab holds packed blocks until they are written. A backlog packs hundreds of megabytes a second, and memory that was
// new for each block would cost a fifth as much as the packing.
type slab struct {
	memory [slabSize]byte
	// users counts the packer while it adds blocks, each block until it is written, and each cursor that unpacks one.
	users atomic.Int32
}

var spareSlabs = sync.Pool{New: func() any { return new(slab) }}

func newSlab() *slab { return spareSlabs.Get().(*slab).use() }

// use adds a user to a slab that has one, or is new. s may be nil.
func (s *slab) use() *slab {
	if s != nil {
		s.users.Add(1)
	}
	return s
}

// release ends a use. s may be nil.
func (s *slab) release() {
	if s != nil && s.users.Add(-1) == 0 {
		spareSlabs.Put(s)
	}
}

// slabPacker packs blocks into one slab after another.
type slabPacker struct {
	slab *slab
	free []byte
	// large packs the blocks that fit no slab.
	large packer
}

// pack returns the packed block, and the slab that it lies in and uses. That is nil for a large block.
func (p *slabPacker) pack(block []byte) (packed []byte, in *slab) {
	if len(block) > largeSize {
		return p.large.pack(block), nil
	}
	if len(p.free) < largestPacked(len(block)) {
		p.slab.release()
		p.slab = newSlab()
		p.free = p.slab.memory[:]
	}
	packed = withChecksum(appendPieces(appendPackedHead(p.free[:0], len(block)), block))
	p.free = p.free[len(packed):]
	return packed[:len(packed):len(packed)], p.slab.use()
}
