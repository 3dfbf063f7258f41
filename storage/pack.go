package storage

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/minio/minlz"

	"github.com/walfeed/walfeed/internal/base/wire"
)

// A packed block is the CRC32C of the rest, and then one of:
//
//	piecesMark, the block's size as a varint, and pieces in MinLZ, each after its size as a u32
//	the whole block in S2, as in format 1, or in MinLZ, whose decoder tells the two apart
//
// piecesMark would be a size of zero in too many bytes, so neither of those begins with it.
const piecesMark = "\x80\x00"

// pieceSize is the most for which MinLZ's table fits the first-level cache. That saves up to a quarter of its time.
const pieceSize = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// packer compresses blocks, reusing its buffer.
type packer struct{ scratch []byte }

func (p *packer) pack(block []byte) []byte {
	head := wire.AppendUvarint(append(make([]byte, crc32.Size, 16), piecesMark...), len(block))
	// A large block is taken in parts, so that the buffer stays small.
	parts, rest := [][]byte{head}, block
	for ; len(rest) > largeSize; rest = rest[largeSize:] {
		parts = append(parts, slices.Clone(p.compress(rest[:largeSize])))
	}
	packed := bytes.Join(append(parts, p.compress(rest)), nil) // which, unlike make, clears nothing first
	binary.LittleEndian.PutUint32(packed, crc32.Checksum(packed[crc32.Size:], castagnoli))
	return packed
}

// compress returns the pieces of some data, valid until the next call.
func (p *packer) compress(data []byte) []byte {
	const sizeField = 4
	out := p.scratch[:0]
	for piece := range slices.Chunk(data, pieceSize) {
		out = slices.Grow(out, sizeField+minlz.MaxEncodedLen(len(piece)))
		compressed, err := minlz.Encode(out[len(out)+sizeField:cap(out)], piece, minlz.LevelSuperFast)
		if err != nil {
			panic(err) // pieceSize is below MinLZ's limit
		}
		out = binary.LittleEndian.AppendUint32(out, uint32(len(compressed)))
		out = append(out, compressed...) // where it lies already
	}
	p.scratch = out
	return out
}

// piecesOf returns the size of a block that is packed in pieces, and those.
func piecesOf(packed []byte) (size int, pieces wire.Reader, inPieces bool) {
	rest, inPieces := bytes.CutPrefix(packed[min(crc32.Size, len(packed)):], []byte(piecesMark))
	pieces = wire.NewReader(rest)
	size = int(pieces.Uvarint())
	return size, pieces, inPieces
}

// unpackedSize may return anything for a damaged block.
func unpackedSize(packed []byte) int {
	size, _, inPieces := piecesOf(packed)
	if !inPieces {
		size, _ = minlz.DecodedLen(packed[min(crc32.Size, len(packed)):])
	}
	return size
}

// unpack returns the block, in buffer if that has room.
func unpack(buffer, packed []byte) ([]byte, error) {
	if len(packed) < crc32.Size || binary.LittleEndian.Uint32(packed) != crc32.Checksum(packed[crc32.Size:], castagnoli) {
		return nil, errChecksum
	}
	size, pieces, inPieces := piecesOf(packed)
	if !inPieces {
		return minlz.Decode(buffer[:cap(buffer)], packed[crc32.Size:])
	}
	block := slices.Grow(buffer[:0], size)
	for pieces.Len() > 0 {
		piece, err := minlz.Decode(block[len(block):cap(block)], pieces.Take(int(pieces.U32())))
		if err != nil {
			return nil, err
		}
		block = append(block, piece...) // where it lies already
	}
	if pieces.Err() != nil || len(block) != size {
		return nil, errMalformed
	}
	return block, nil
}
