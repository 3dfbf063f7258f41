package heap

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/compress"
)

// The low bits of a varlena's first byte give its form. Sizes include the header.
//
//	sssssss1                 short: payload
//	ssssss00 + 3 size bytes  plain: payload
//	ssssss10 + 3 size bytes  compressed: payload size (30 bits) and method (2 bits), data
//	00000001 + tag 18        external: plain size, stored size (30 bits), value id, TOAST table
//
// The chunks of a compressed external value hold all that follows a compressed value's header.
const (
	longHeaderSize = 4
	externalHeader = 0x01
	onDiskTag      = 18
	externalSize   = 18
	sizeBits       = 30
	sizeMask       = 1<<sizeBits - 1
)

const (
	// maxExpansion is the most output that one byte of pglz or lz4 can stand for.
	maxExpansion = 255
	// maxKeptScratch is the largest buffer that a Detoaster keeps.
	maxKeptScratch = 1 << 20
)

var (
	errVarlena  = errors.New("corrupt value: its header does not match its length")
	errExternal = errors.New("the value is stored out of line where an inline one must be")
)

// varlenaSize returns the size that the header at the start of b claims, or 0 for a bad header.
func varlenaSize(b []byte) int {
	switch {
	case len(b) == 0:
	case b[0] == externalHeader:
		if len(b) > 1 && b[1] == onDiskTag {
			return externalSize
		}
	case b[0]&1 != 0:
		return int(b[0] >> 1)
	case len(b) >= longHeaderSize:
		if size := int(binary.LittleEndian.Uint32(b) >> 2); size >= longHeaderSize {
			return size
		}
	}
	return 0
}

// ShortVarlenaAt returns the size of the varlena with a one-byte header that data holds at offset, or 0 if it holds none.
func ShortVarlenaAt(data []byte, offset int) int {
	if uint(offset) < uint(len(data)) && data[offset]&1 != 0 {
		if size := int(data[offset] >> 1); offset+size <= len(data) {
			return size
		}
	}
	return 0
}

// ToastPointer refers to a value that is stored out of line.
type ToastPointer struct {
	Relation, Value pg.OID
	RawSize         int // of the payload, without a header
	StoredSize      int // of all chunks together
}

// External returns the pointer that a varlena holds, if that is what it holds.
func External(varlena []byte) (ToastPointer, bool) {
	if len(varlena) != externalSize || varlena[0] != externalHeader {
		return ToastPointer{}, false
	}
	return parsePointer(varlena), true
}

func parsePointer(b []byte) ToastPointer {
	return ToastPointer{
		RawSize:    int(binary.LittleEndian.Uint32(b[2:])) - longHeaderSize,
		StoredSize: int(binary.LittleEndian.Uint32(b[6:]) & sizeMask),
		Value:      pg.OID(binary.LittleEndian.Uint32(b[10:])),
		Relation:   pg.OID(binary.LittleEndian.Uint32(b[14:])),
	}
}

// Uncompressed returns the payload of a short or plain varlena, given exactly its bytes.
func Uncompressed(varlena []byte) ([]byte, bool) {
	if len(varlena) > 0 && int(varlena[0]) == len(varlena)<<1|1 {
		return varlena[1:], true
	}
	if len(varlena) >= longHeaderSize && int(binary.LittleEndian.Uint32(varlena)) == len(varlena)<<2 {
		return varlena[longHeaderSize:], true
	}
	return nil, false
}

// Detoaster gives the payloads of varlenas. The zero value is ready for one goroutine's use.
// A payload aliases either the input or a buffer that the next call overwrites.
type Detoaster struct {
	decompressor compress.Decompressor
	scratch      []byte
}

// Inline returns the payload of a short, plain or compressed varlena, given exactly its bytes.
func (d *Detoaster) Inline(varlena []byte) ([]byte, error) {
	if payload, ok := Uncompressed(varlena); ok {
		return payload, nil
	}
	switch {
	case len(varlena) > 0 && varlena[0] == externalHeader:
		return nil, errExternal
	case len(varlena) < longHeaderSize || varlenaSize(varlena) != len(varlena):
		return nil, errVarlena
	}
	return d.expand(varlena[longHeaderSize:])
}

// Assembled returns the payload of an external value, given its chunks end to end.
func (d *Detoaster) Assembled(p ToastPointer, chunks []byte) ([]byte, error) {
	if len(chunks) != p.StoredSize {
		return nil, fmt.Errorf("value %d of TOAST table %d has %d bytes of chunks, not %d",
			p.Value, p.Relation, len(chunks), p.StoredSize)
	}
	payload := chunks
	if p.StoredSize < p.RawSize {
		var err error
		if payload, err = d.expand(chunks); err != nil {
			return nil, fmt.Errorf("value %d of TOAST table %d: %w", p.Value, p.Relation, err)
		}
	}
	if len(payload) != p.RawSize {
		return nil, fmt.Errorf("value %d of TOAST table %d has %d bytes, not %d", p.Value, p.Relation, len(payload), p.RawSize)
	}
	return payload, nil
}

func (d *Detoaster) expand(b []byte) ([]byte, error) {
	if len(b) < 4 {
		return nil, errVarlena
	}
	info, data := binary.LittleEndian.Uint32(b), b[4:]
	size, method := int(info&sizeMask), compress.Method(info>>sizeBits)
	if method > compress.LZ4 {
		return nil, fmt.Errorf("corrupt value: unknown compression method %d", method)
	}
	if size > len(data)*maxExpansion {
		return nil, fmt.Errorf("corrupt value: %d bytes of %s cannot expand to %d", len(data), method, size)
	}
	payload := d.buffer(size)
	if err := d.decompressor.Decompress(method, payload, data); err != nil {
		return nil, err
	}
	return payload, nil
}

func (d *Detoaster) buffer(size int) []byte {
	if size > maxKeptScratch {
		return make([]byte, size)
	}
	if size > len(d.scratch) {
		d.scratch = make([]byte, min(2*size, maxKeptScratch))
	}
	return d.scratch[:size]
}
