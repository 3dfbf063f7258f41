package storage

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/minio/minlz"
)

func TestEveryPackedFormIsRead(t *testing.T) {
	summed := func(rest []byte) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, crc32.Checksum(rest, castagnoli)), rest...)
	}
	for _, size := range []int{1, 127, 128, pieceSize - 1, pieceSize, pieceSize + 1, largeSize, largeSize + 1} {
		block := slices.Concat(noise[:size/8], bytes.Repeat([]byte("row,"), size))[:size]
		whole, err := minlz.Encode(nil, block, minlz.LevelSuperFast)
		check(t, err)
		for form, packed := range map[string][]byte{
			"pieces": new(packer).pack(block), "S2": summed(s2.Encode(nil, block)), "MinLZ": summed(whole),
		} {
			if got, err := unpack(make([]byte, 200), packed); err != nil || !bytes.Equal(got, block) || unpackedSize(packed) != size {
				t.Errorf("%d bytes in %s do not come back: %v", size, form, err)
			}
		}
		inPieces := new(packer).pack(block)
		if _, err := unpack(nil, summed(inPieces[crc32.Size:len(inPieces)-1])); err == nil {
			t.Errorf("%d bytes come back from pieces that are cut short", size)
		}
	}
}
