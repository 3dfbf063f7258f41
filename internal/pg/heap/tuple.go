// Package heap reads PostgreSQL's stored rows: pages, tuples and variable-length values, as a
// little-endian 64-bit server writes them.
//
// Every length is checked against the bytes at hand before it is used. Results alias their input.
package heap

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// A stored tuple:
//
//	0  xmin, xmax, cid, ctid (a composite has its length, typmod and type here)
//	18 infomask2, whose low bits count the attributes
//	20 infomask
//	22 hoff, the offset of the data
//	23 a bit for each attribute that is not NULL, if infomask says so; then padding
//
// The WAL leaves out the first 18 bytes.
const (
	unloggedSize     = 18
	loggedHeaderSize = 5
	headerSize       = unloggedSize + loggedHeaderSize
	nattsMask        = 0x07ff
	hasNulls         = 0x0001
	hasExternal      = 0x0004
)

// The values of [Layout.Len] for types with no fixed length.
const (
	Varlena = -1
	CString = -2
)

// Layout is how an attribute is stored.
type Layout struct {
	Len   int16 // bytes, or Varlena or CString
	Align uint8 // 1, 2, 4 or 8
}

// AlignOf converts a typalign or attalign letter to bytes.
func AlignOf(typalign byte) uint8 {
	switch typalign {
	case 's':
		return 2
	case 'i':
		return 4
	case 'd':
		return 8
	}
	return 1
}

// Aligned rounds offset up to where a value with this layout may start.
func (l Layout) Aligned(offset int) int {
	mask := int(max(l.Align, 1)) - 1
	return (offset + mask) &^ mask
}

// Next returns the stored bytes of the value at or after offset in data, and the offset of its end.
// Alignment counts from the start of data. The value is nil if data does not hold all of it.
func (l Layout) Next(data []byte, offset int) (value []byte, end int) {
	// Padding is zero, and a varlena with a one-byte header, which is never zero, is not aligned.
	if l.Len != Varlena || offset >= len(data) || data[offset] == 0 {
		offset = l.Aligned(offset)
	}
	if offset >= len(data) {
		return nil, 0
	}
	size := int(l.Len)
	switch l.Len {
	case Varlena:
		size = varlenaSize(data[offset:])
	case CString:
		size = bytes.IndexByte(data[offset:], 0) + 1
	}
	if end = offset + size; size <= 0 || end > len(data) {
		return nil, 0
	}
	return data[offset:end], end
}

// Tuple is a row whose header has been read.
type Tuple struct {
	Natts int    // attributes stored, which may be fewer than the table now has
	Nulls []byte // nil if none is NULL
	Data  []byte
}

// Parse reads the header of a tuple as insert, update and delete records carry it.
func (t *Tuple) Parse(logged []byte) error {
	if len(logged) < loggedHeaderSize {
		return fmt.Errorf("corrupt tuple: %d bytes cannot hold its header", len(logged))
	}
	natts, hoff, body := int(binary.LittleEndian.Uint16(logged)&nattsMask), logged[4], logged[loggedHeaderSize:]
	start, bitmap := int(hoff)-headerSize, 0
	if logged[2]&hasNulls != 0 {
		bitmap = (natts + 7) / 8
	}
	if start < bitmap || start > len(body) {
		return fmt.Errorf("corrupt tuple: data at offset %d of %d, with %d attributes", hoff, headerSize+len(body), natts)
	}
	if t.Natts, t.Nulls, t.Data = natts, nil, body[start:]; bitmap > 0 {
		t.Nulls = body[:bitmap]
	}
	return nil
}

// HasExternal reports whether the header of a logged tuple says that it has an out-of-line value.
func HasExternal(logged []byte) bool { return len(logged) > 2 && logged[2]&hasExternal != 0 }

// SplitLogged is [Tuple.Parse] and [Tuple.Split]. It returns how many attributes the tuple stores.
func SplitLogged(logged []byte, layouts []Layout, out [][]byte) (int, error) {
	var t Tuple
	if err := t.Parse(logged); err != nil {
		return 0, err
	}
	return t.Natts, t.Split(layouts, out)
}

// IsNull reports whether attribute i, counted from 0, is NULL or not stored at all.
func (t *Tuple) IsNull(i int) bool {
	return i >= t.Natts || t.Nulls != nil && t.Nulls[i>>3]>>(i&7)&1 == 0
}

// Split sets out[i] to the stored bytes of attribute i, with any varlena header, or to nil where
// [Tuple.IsNull] holds. out is as long as layouts; later attributes are ignored.
func (t *Tuple) Split(layouts []Layout, out [][]byte) error {
	out = out[:len(layouts)]
	data, offset := t.Data, 0
	for i, layout := range layouts {
		if t.IsNull(i) {
			out[i] = nil
			continue
		}
		// Fixed lengths and short varlenas are nearly all attributes, and are worth saving a call.
		start, size := offset, 0
		if layout.Len > 0 {
			start, size = layout.Aligned(offset), int(layout.Len)
		} else if layout.Len == Varlena {
			size = ShortVarlenaAt(data, offset)
		}
		if end := start + size; size > 0 && end <= len(data) {
			out[i], offset = data[start:end], end
		} else if out[i], offset = layout.Next(data, offset); out[i] == nil {
			return fmt.Errorf("corrupt tuple: attribute %d does not fit in %d bytes of data", i+1, len(data))
		}
	}
	return nil
}
