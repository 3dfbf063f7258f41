package storage

import (
	"bytes"
	"testing"

	"github.com/walfeed/walfeed/internal/feed/stored"
)

func TestASlabIsKeptForItsLastUser(t *testing.T) {
	var p slabPacker
	block := noise[:stored.BlockSize]
	packed, in := p.pack(block)
	reader := in.use()
	in.release() // the block has been written

	// These fill many slabs, of which each is free for the next.
	for i := range 10 * slabSize / stored.BlockSize {
		_, other := p.pack(noise[i+1:][:stored.BlockSize])
		other.release()
	}
	if got, err := unpack(nil, packed); err != nil || !bytes.Equal(got, block) {
		t.Fatalf("the block has changed under its reader: %v", err)
	}
	if reader.release(); in.users.Load() != 0 {
		t.Errorf("the slab is left with %d users", in.users.Load())
	}
}

func TestBlocksOfEverySizeArePackedAlike(t *testing.T) {
	var p slabPacker
	source := bytes.Repeat(noise[:stored.BlockSize], 5)
	for range 3 { // so that some come at a slab's end
		for _, size := range []int{0, 1, pieceSize - 1, pieceSize, pieceSize + 1, stored.BlockSize, largeSize, largeSize + 1} {
			packed, in := p.pack(source[:size])
			if !bytes.Equal(packed, new(packer).pack(source[:size])) {
				t.Fatalf("a block of %d bytes is packed otherwise in a slab", size)
			}
			if in != nil && &packed[0] != &in.memory[slabSize-len(p.free)-len(packed)] {
				t.Fatalf("a block of %d bytes has left its slab", size)
			}
		}
	}
}
