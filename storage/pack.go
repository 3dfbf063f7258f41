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
	// A large block is taken in parts, so that the buffer stays small.
	parts, rest := [][]byte{appendPackedHead(nil, len(block))}, block
	for ; len(rest) > largeSize; rest = rest[largeSize:] {
		p.scratch = appendPieces(p.scratch[:0], rest[:largeSize])
		parts = append(parts, slices.Clone(p.scratch))
	}
	p.scratch = appendPieces(p.scratch[:0], rest)
	return withChecksum(bytes.Join(append(parts, p.scratch), nil)) // which, unlike make, clears nothing first
}

// appendPackedHead appends what comes before the pieces, but for the checksum's value.
func appendPackedHead(dst []byte, blockSize int) []byte {
	return wire.AppendUvarint(append(append(dst, make([]byte, crc32.Size)...), piecesMark...), blockSize)
}

func withChecksum(packed []byte) []byte {
	binary.LittleEndian.PutUint32(packed, crc32.Checksum(packed[crc32.Size:], castagnoli))
	return packed
}

const pieceSizeField = 4

func appendPieces(dst, data []byte) []byte {
	for piece := range slices.Chunk(data, pieceSize) {
		dst = slices.Grow(dst, pieceSizeField+minlz.MaxEncodedLen(len(piece)))
		compressed, err := minlz.Encode(dst[len(dst)+pieceSizeField:cap(dst)], piece, minlz.LevelSuperFast)
		if err != nil {
			panic(err) // pieceSize is below MinLZ's limit
		}
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(compressed)))
		dst = append(dst, compressed...) // where it lies already
	}
	return dst
}

// largestPacked returns the room that packing a block may need.
func largestPacked(blockSize int) int {
	const head = crc32.Size + len(piecesMark) + binary.MaxVarintLen64
	return head + (blockSize/pieceSize+1)*(pieceSizeField+minlz.MaxEncodedLen(pieceSize))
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
