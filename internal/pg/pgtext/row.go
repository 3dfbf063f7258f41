package pgtext

import (
	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/pg/heap"
)

// RowCodec prints whole tuples of one table. It is immutable.
//
// Most of the time that decoding takes goes into short values of a few types. So what [Printer.AppendJSON] decides for
// each value is decided here once for each column, and a tuple is taken apart and printed in one pass.
type RowCodec struct{ steps []step }

// Attribute is one of a table's attributes, for [CompileRow].
type Attribute struct {
	Layout heap.Layout
	// Codec is nil if rows leave the attribute out.
	Codec *Codec
	// Key is its name in JSON, after a comma and before a colon.
	Key []byte
	// Missing is its value, as JSON, in tuples that are older than the attribute.
	Missing []byte
}

// way is how a column's usual values are printed.
type way uint8

const (
	// wayAny serves every column and value.
	wayAny way = iota
	wayInt32
	wayInt64
	wayBool
	// wayText copies a short varlena that needs no escape.
	wayText
	// These put quotes around what the codec prints of a value of a fixed length, and of a short varlena.
	wayFixed
	wayShort
)

// shortKey is the longest key that a step holds in itself, and so copies without a call.
const shortKey = 32

type step struct {
	key       [shortKey]byte
	keyLength uint8
	way       way
	Attribute
}

// CompileRow makes the codec for a table's attributes, in their order.
func CompileRow(attributes []Attribute) *RowCodec {
	steps := make([]step, len(attributes))
	for i, a := range attributes {
		s := &steps[i]
		if s.Attribute, s.way = a, wayOf(a); s.way != wayAny {
			s.keyLength = uint8(copy(s.key[:], a.Key))
		}
	}
	return &RowCodec{steps}
}

func wayOf(a Attribute) way {
	c, varlena := a.Codec, a.Layout.Len == heap.Varlena
	switch {
	case c == nil || c.print == nil || c.traits&alsoRaw != 0 || len(a.Key) > shortKey:
	case c.kind == KindInteger && c.size == 4 && a.Layout == heap.Layout{Len: 4, Align: 4}:
		return wayInt32
	case c.kind == KindInteger && c.size == 8 && a.Layout == heap.Layout{Len: 8, Align: 8}:
		return wayInt64
	case c.kind == KindBool && a.Layout == heap.Layout{Len: 1, Align: 1}:
		return wayBool
	case c.traits&verbatim != 0 && varlena:
		return wayText
	case c.kind != KindString || c.traits&encoded != 0:
	case varlena && c.size == 0:
		return wayShort
	case a.Layout.Len > 0 && int(a.Layout.Len) >= c.size:
		return wayFixed
	}
	return wayAny
}

// line is where short members are put together. No index that is masked by lineMask can leave it, so the compiler
// leaves out the checks of bounds, which would cost as much as the printing.
type line [lineMask + 1 + shortKey + shortText]byte

const (
	lineMask = 1<<12 - 1
	// shortText is the room for one value. It takes a short varlena, and the words that printers store past their text.
	shortText = 160
)

// AppendRow appends a tuple, as the WAL logs it, as a JSON object of what AppendJSON gives for each value.
// It declines a tuple with an out-of-line value or with any fault, and then returns dst at its old length.
func (p *Printer) AppendRow(dst []byte, row *RowCodec, logged []byte) (_ []byte, printed bool) {
	var tuple heap.Tuple
	if heap.HasExternal(logged) || tuple.Parse(logged) != nil || tuple.Natts > len(row.steps) {
		return dst, false
	}
	out := dst
	for i, offset := 0, 0; i < len(row.steps) && p.err == nil; {
		var length int
		i, offset, length = p.fillLine(row.steps[:tuple.Natts], &tuple, i, offset)
		if out = append(out, p.line[:length]...); i < len(row.steps) {
			out, offset = p.appendMember(out, &row.steps[i].Attribute, &tuple, i, offset)
			i++
		}
	}
	if p.err != nil {
		p.err = nil
		return dst, false
	}
	return jsontext.CloseObject(out, len(dst)), true
}

// fillLine prints the attributes from the i-th on, for as long as their values are usual ones and the line has room.
// It returns the next attribute, the offset in the tuple's data that it comes after, and the length of the text.
func (p *Printer) fillLine(steps []step, tuple *heap.Tuple, i, offset int) (_, _, length int) {
	for ; uint(i) < uint(len(steps)) && length <= lineMask; i++ {
		s, data := &steps[i], tuple.Data
		*(*[shortKey]byte)(p.line[length&lineMask:]) = s.key
		at := length&lineMask + int(min(s.keyLength, shortKey))
		text := (*[shortText]byte)(p.line[at:])
		if tuple.Nulls != nil && s.way != wayAny && tuple.IsNull(i) {
			length = at + copy(text[:], "null")
			continue
		}
		var payload []byte
		switch s.way {
		case wayInt32:
			start := (offset + 3) &^ 3
			if start+4 > len(data) {
				return i, offset, length
			}
			offset, length = start+4, at+jsontext.PutInt((*[jsontext.IntRoom]byte)(text[:]), int64(int32(le.Uint32(data[start:start+4:start+4]))))
			continue
		case wayInt64:
			start := (offset + 7) &^ 7
			if start+8 > len(data) {
				return i, offset, length
			}
			offset, length = start+8, at+jsontext.PutInt((*[jsontext.IntRoom]byte)(text[:]), int64(le.Uint64(data[start:start+8:start+8])))
			continue
		case wayBool:
			if offset >= len(data) {
				return i, offset, length
			} else if data[offset] != 0 {
				length = at + copy(text[:], "true")
			} else {
				length = at + copy(text[:], "false")
			}
			offset++
			continue
		case wayText, wayShort:
			size := heap.ShortVarlenaAt(data, offset)
			if size == 0 {
				return i, offset, length
			}
			if payload = data[offset+1 : offset+size]; s.way == wayText {
				if !jsontext.PutIfPlain(text[1:], payload) {
					return i, offset, length
				}
				text[0], text[size] = '"', '"'
				offset, length = offset+size, at+size+1
				continue
			}
		case wayFixed:
			start := s.Layout.Aligned(offset)
			if start+int(s.Layout.Len) > len(data) {
				return i, offset, length
			}
			payload = data[start : start+int(s.Layout.Len)]
		default:
			return i, offset, length
		}
		text[0] = '"'
		quoted := s.Codec.print(p, text[:1], payload)
		if outgrown := cap(quoted) != shortText || len(quoted) == shortText; outgrown || p.err != nil {
			p.err = nil
			return i, offset, length
		}
		text[len(quoted)] = '"'
		offset, length = cap(data)-cap(payload)+len(payload), at+len(quoted)+1
	}
	return i, offset, length
}

// appendMember prints the i-th attribute, whatever it is, and returns where it ends in the tuple's data.
func (p *Printer) appendMember(dst []byte, a *Attribute, tuple *heap.Tuple, i, offset int) (_ []byte, end int) {
	dst = append(dst, a.Key...)
	switch isNull := tuple.IsNull(i); {
	case isNull && a.Codec == nil:
		return dst, offset
	case i >= tuple.Natts && a.Missing != nil:
		return append(dst, a.Missing...), offset
	case isNull:
		return append(dst, "null"...), offset
	}
	payload, end := a.Layout.Next(tuple.Data, offset)
	switch {
	case payload == nil:
		p.fail(errCorrupt)
	case a.Codec == nil:
		return dst, end
	case a.Layout.Len == heap.Varlena:
		payload, p.err = p.rowDetoaster.Inline(payload)
	}
	if p.err == nil {
		dst, p.err = p.AppendJSON(dst, a.Codec, payload)
	}
	return dst, end
}
