package pgtext

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/pg/heap"
)

const (
	// maxDepth limits the nesting of jsonb, jsonpath and queries. The server's own stack limit stops
	// it several times sooner, and Go's several times later.
	maxDepth = 250_000
	// maxKeptScratch is the largest buffer that a Printer keeps.
	maxKeptScratch = 1 << 20
)

var (
	errCorrupt = errors.New("the stored bytes are corrupt")
	errTooDeep = fmt.Errorf("it is nested more than %d levels deep", maxDepth)
	// errNoText marks a sound value that has no text in UTF-8, and is given raw.
	errNoText = errors.New("the value has no text")
)

var le = binary.LittleEndian

// Printer holds what printing depends on, and its buffers. Each goroutine needs its own.
type Printer struct {
	infiniteIntervals bool
	encoding          string
	charset           *charset // nil if text is taken as UTF-8

	err     error // the first failure in the present value
	scratch []byte
	stored  [128]byte // a sent value, turned into its stored form
	// One for each height of container, since an outer payload is in use while an inner one expands.
	detoasters []heap.Detoaster
	// These are for AppendRow.
	line         line
	rowDetoaster heap.Detoaster
}

// NewPrinter returns a printer for a server's major version and a database's encoding.
func NewPrinter(major int, serverEncoding string) (*Printer, error) {
	set, err := charsetOf(serverEncoding)
	if err != nil {
		return nil, err
	}
	return &Printer{infiniteIntervals: major >= 17, encoding: serverEncoding, charset: set}, nil
}

// Clone returns a printer like this one, for another goroutine.
func (p *Printer) Clone() *Printer {
	return &Printer{infiniteIntervals: p.infiniteIntervals, encoding: p.encoding, charset: p.charset}
}

// AppendJSON appends a value as JSON. The payload is the bytes of a fixed-length value, or those of
// a varlena, detoasted and without its header. On an error dst is returned at its old length.
//
// A value that readers get raw or as text, as they choose, is given in both forms: {"raw":"…","text":"…"}.
func (p *Printer) AppendJSON(dst []byte, c *Codec, payload []byte) ([]byte, error) {
	if len(payload) >= largeValue {
		dst = reserve(dst, c.likelySize(payload))
	}
	switch {
	case c.traits&alsoRaw != 0 && c.print != nil:
		return p.appendRawAndText(dst, c, payload), nil
	case len(payload) < c.size:
		return dst, c.explain(errCorrupt)
	case c.kind == KindInteger && c.size == 4:
		return jsontext.AppendInt(dst, int64(int32(le.Uint32(payload)))), nil
	case c.kind == KindBool && payload[0] != 0:
		return append(dst, "true"...), nil
	case c.kind == KindBool:
		return append(dst, "false"...), nil
	case c.kind == KindInteger, c.kind == KindFloat && isFinite(payload[:c.size]):
		return c.print(p, dst, payload), nil
	case c.print == nil:
		return appendRaw(dst, payload), nil
	}
	out := p.value(append(dst, '"'), c, payload)
	err := p.err
	if err == nil {
		return append(out, '"'), nil
	}
	p.err = nil
	if errors.Is(err, errNoText) {
		return appendRaw(dst, payload), nil
	}
	return dst, c.explain(err)
}

// appendRawAndText leaves out a text that it cannot make, and does not fail. The raw form is right whatever the bytes
// are, and they may come from another version of the extension.
func (p *Printer) appendRawAndText(dst []byte, c *Codec, payload []byte) []byte {
	dst = appendRaw(dst, payload)
	dst = dst[:len(dst)-len("}")]
	out := p.value(append(dst, `,"text":"`...), c, payload)
	if p.err != nil {
		p.err = nil
		return append(dst, '}')
	}
	return append(out, `"}`...)
}

// AppendSoleElement appends as JSON the one element of an array, which is how the catalog stores
// the value of a column in rows that are older than the column. c is the element's codec.
func (p *Printer) AppendSoleElement(dst []byte, c *Codec, arrayPayload []byte) ([]byte, error) {
	stored, ok := soleElement(arrayPayload, c.layout)
	if !ok {
		return dst, c.explain(errors.New("it is not in an array of one element"))
	}
	if stored == nil {
		return append(dst, "null"...), nil
	}
	payload := p.payload(c, stored)
	if err := p.err; err != nil {
		p.err = nil
		return dst, c.explain(err)
	}
	return p.AppendJSON(dst, c, payload)
}

func (c *Codec) explain(err error) error {
	return fmt.Errorf("cannot print a value of type %d (%s): %w", c.oid, c.output, err)
}

func appendRaw(dst, payload []byte) []byte {
	return append(hex.AppendEncode(append(dst, `{"raw":"`...), payload), `"}`...)
}

// value appends the text of a payload, in UTF-8 and escaped for JSON.
func (p *Printer) value(dst []byte, c *Codec, payload []byte) []byte {
	if len(payload) < c.size {
		return p.corrupt(dst)
	}
	if c.traits&encoded == 0 {
		return c.print(p, dst, payload)
	}
	if c.traits&verbatim != 0 {
		if dst = slices.Grow(dst, len(payload)); jsontext.PutIfPlain(dst[len(dst):cap(dst)], payload) {
			return dst[:len(dst)+len(payload)]
		}
	}
	return p.convertTail(c.print(p, dst, payload), len(dst))
}

// payload unwraps a value as it lies in a container; nil stands for one that did not fit there.
func (p *Printer) payload(c *Codec, stored []byte) []byte {
	if stored == nil {
		p.fail(errCorrupt)
	}
	if c.layout.Len != heap.Varlena {
		return stored
	}
	if payload, ok := heap.Uncompressed(stored); ok {
		return payload
	}
	for len(p.detoasters) <= c.height {
		p.detoasters = append(p.detoasters, heap.Detoaster{})
	}
	payload, err := p.detoasters[c.height].Inline(stored)
	if err != nil {
		p.fail(err)
	}
	return payload
}

// cut moves dst[start:] aside so that it can be rewritten. The tail is valid until the next cut.
func (p *Printer) cut(dst []byte, start int) (head, tail []byte) {
	tail = append(p.scratch[:0], dst[start:]...)
	if cap(tail) <= maxKeptScratch {
		p.scratch = tail
	}
	return dst[:start], tail
}

func (p *Printer) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// corrupt fails the present value, and returns dst for the caller to return.
func (p *Printer) corrupt(dst []byte) []byte {
	p.fail(errCorrupt)
	return dst
}

// mayDescend reports whether a walk over a tree should go on to this depth.
func (p *Printer) mayDescend(depth int) bool {
	if depth > maxDepth {
		p.fail(errTooDeep)
	}
	return p.err == nil
}
