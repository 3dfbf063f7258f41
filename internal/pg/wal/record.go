package wal

import (
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/compress"
)

// A record's body is a list of headers, each opened by an id, and then their payloads in the same order.
//
//	0..32  flags u8, data length u16, [image length u16, hole offset u16, image flags u8, [hole length u16]],
//	       [tablespace u32, database u32, file u32], block u32
//	252    top-level xid u32
//	253    replication origin u16
//	254    length of the main data u32, always last
//	255    length of the main data u8, always last
const (
	maxBlockID  = 32
	idTopXID    = 252
	idOrigin    = 253
	idLongMain  = 254
	idShortMain = 255

	blockForkMask = 0x0F
	blockHasImage = 0x10
	blockWillInit = 0x40
	blockSameFile = 0x80

	imageHasHole    = 0x01
	imagePGLZ       = 0x04
	imageLZ4        = 0x08
	imageZstd       = 0x10
	imageCompressed = imagePGLZ | imageLZ4 | imageZstd
)

// OriginID numbers a replication origin; 0 is none.
type OriginID uint16

// File names a relation's storage.
type File struct{ Tablespace, Database, Number pg.OID }

// Frame is a WAL record that has been checked, and of which only the header has been read.
type Frame struct {
	Start, End pg.LSN
	XID        pg.ShortXID
	Manager    Manager
	Info       uint8

	body []byte
}

// Record is one WAL record. Its slices alias its frame's body.
type Record struct {
	Frame

	// Parse sets the rest. Top is given by the first record of a subtransaction, whatever its kind.
	Top    pg.ShortXID
	Origin OriginID
	Blocks []Block
	Main   []byte

	blocks [maxBlockID + 1]Block
}

// Block is a record's reference to one page.
type Block struct {
	File   File
	Number uint32
	ID     uint8
	Data   []byte

	image                  []byte
	flags, imageFlags      uint8
	dataSize, imageSize    uint16
	holeOffset, holeLength uint16
}

// Size is the record's length in bytes.
func (f *Frame) Size() int { return recordHeader + len(f.body) }

// ServesServerDecoding reports whether the record only has command ids or invalidations, for the server's own decoding.
// They are a third of the records that DDL writes.
func (f *Frame) ServesServerDecoding() bool {
	return f.Manager == ManagerHeap2 && f.Info&heapOpMask == heap2NewCID || f.Manager == ManagerXact && f.Info&xactOpMask == xactInvalidations
}

// Malformed returns the error for a record whose body makes no sense.
func (r *Record) Malformed(cause error) error {
	return corrupt(r.Start, "a record of resource manager %d with info %#02x is malformed: %v", r.Manager, r.Info, cause)
}

func (r *Record) check(in *wire.Reader) error {
	if err := in.Err(); err != nil {
		return r.Malformed(err)
	}
	return nil
}

var errHeaders = errors.New("its headers do not add up to its length")

// Parse splits the body into blocks and main data.
func (r *Record) Parse() error {
	r.Top, r.Origin = 0, 0
	// Nearly every record has short main data, after either nothing or one block without an image.
	const shortMainHeader, plainBlockHeader = 2, 20
	body := r.body
	if len(body) >= plainBlockHeader+shortMainHeader && body[0] == 0 && body[1]&(blockHasImage|blockSameFile) == 0 && body[plainBlockHeader] == idShortMain {
		rest, dataSize := body[plainBlockHeader+shortMainHeader:], int(le.Uint16(body[2:]))
		if len(rest) == dataSize+int(body[plainBlockHeader+1]) {
			block := &r.blocks[0]
			block.ID, block.flags, block.Number = 0, body[1], le.Uint32(body[16:])
			block.File = File{pg.OID(le.Uint32(body[4:])), pg.OID(le.Uint32(body[8:])), pg.OID(le.Uint32(body[12:]))}
			block.Data, r.Main, r.Blocks = rest[:dataSize], rest[dataSize:], r.blocks[:1]
			return nil
		}
	} else if len(body) >= shortMainHeader && body[0] == idShortMain && len(body) == shortMainHeader+int(body[1]) {
		r.Main, r.Blocks = body[shortMainHeader:], r.blocks[:0]
		return nil
	}
	return r.parseAny()
}

func (r *Record) parseAny() error {
	body, count, payload, mainSize := r.body, 0, 0, 0
	for len(body) > payload {
		id := body[0]
		switch {
		case id <= maxBlockID && count <= maxBlockID:
			size := r.parseBlock(count, body)
			if size == 0 {
				return r.Malformed(errHeaders)
			}
			payload += int(r.blocks[count].dataSize) + int(r.blocks[count].imageSize)
			body, count = body[size:], count+1
		case id == idShortMain && len(body) >= 2:
			mainSize, body = int(body[1]), body[2:]
			payload += mainSize
		case id == idLongMain && len(body) >= 5:
			mainSize, body = int(le.Uint32(body[1:])), body[5:]
			payload += mainSize
		case id == idTopXID && len(body) >= 5:
			r.Top, body = pg.ShortXID(le.Uint32(body[1:])), body[5:]
		case id == idOrigin && len(body) >= 3:
			r.Origin, body = OriginID(le.Uint16(body[1:])), body[3:]
		default:
			return r.Malformed(errHeaders)
		}
		if id >= idLongMain {
			break
		}
	}
	if len(body) != payload {
		return r.Malformed(errHeaders)
	}
	r.Blocks = r.blocks[:count]
	for i := range r.Blocks {
		block := &r.Blocks[i]
		block.image, body = body[:block.imageSize], body[block.imageSize:]
		block.Data, body = body[:block.dataSize], body[block.dataSize:]
	}
	r.Main = body[:mainSize]
	return nil
}

// parseBlock reads the i-th block header and returns its size, or 0 if it is malformed.
func (r *Record) parseBlock(i int, header []byte) int {
	if len(header) < 8 {
		return 0
	}
	block, at := &r.blocks[i], 4
	block.ID, block.flags, block.dataSize, block.imageSize = header[0], header[1], le.Uint16(header[2:]), 0
	if block.HasImage() {
		in := wire.NewReader(header[at:])
		block.imageSize, block.holeOffset, block.imageFlags, block.holeLength = in.U16(), in.U16(), in.U8(), 0
		if block.imageFlags&imageHasHole != 0 && block.imageFlags&imageCompressed != 0 {
			block.holeLength = in.U16()
		}
		at = len(header) - in.Len()
	}
	switch rest := header[at:]; {
	case block.flags&blockSameFile == 0 && len(rest) >= 16:
		block.File = File{pg.OID(le.Uint32(rest)), pg.OID(le.Uint32(rest[4:])), pg.OID(le.Uint32(rest[8:]))}
		block.Number = le.Uint32(rest[12:])
		return at + 16
	case block.flags&blockSameFile != 0 && len(rest) >= 4 && i > 0:
		block.File, block.Number = r.blocks[i-1].File, le.Uint32(rest)
		return at + 4
	}
	return 0
}

// InMainFork reports whether the page holds the relation's own data, and is no part of its maps.
func (b *Block) InMainFork() bool { return b.flags&blockForkMask == 0 }

// HasImage reports whether the record carries the whole page, as it is after the record's change.
func (b *Block) HasImage() bool { return b.flags&blockHasImage != 0 }

// StartsEmpty reports whether the record makes the page anew.
func (b *Block) StartsEmpty() bool { return b.flags&blockWillInit != 0 }

// RestoreImage fills page, which has the size of a heap page, from the block's image.
func (b *Block) RestoreImage(page []byte, decompressor *compress.Decompressor) error {
	offset, hole := int(b.holeOffset), int(b.holeLength)
	if b.imageFlags&imageCompressed == 0 {
		hole = len(page) - len(b.image)
	}
	if hole < 0 || offset+hole > len(page) {
		return fmt.Errorf("a page image of %d bytes has a hole of %d at %d", len(b.image), hole, offset)
	}
	packed := page[:len(page)-hole]
	var err error
	switch b.imageFlags & imageCompressed {
	case 0:
		copy(packed, b.image)
	case imagePGLZ:
		err = decompressor.Decompress(compress.PGLZ, packed, b.image)
	case imageLZ4:
		err = decompressor.Decompress(compress.LZ4, packed, b.image)
	case imageZstd:
		err = decompressor.Decompress(compress.Zstd, packed, b.image)
	default:
		err = errors.New("a page image names several compression methods")
	}
	copy(page[offset+hole:], packed[offset:])
	clear(page[offset : offset+hole])
	return err
}
