package wal

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/pg"
)

// Every page opens with a header. The first page of a segment has the longer one.
//
//	0      2      4         8         16        20    24        32            36         40
//	magic  flags  timeline  address   remaining pad | system id  segment size  page size |
//
// Records follow at multiples of eight, and run on over page headers.
//
//	0       4    8         16    17       18   20     24
//	length  xid  previous  info  manager  pad  CRC32C  body
const (
	shortPageHeader = 24
	longPageHeader  = 40
	recordHeader    = 24
	maxRecord       = 1 << 30

	pageContinues  = 0x1
	pageIsLong     = 0x2
	pageOverwrites = 0x8

	// A record larger than this takes the assembly buffer with it.
	largestCopied = 512 << 10
)

var le = binary.LittleEndian

// Position is a point between two records.
type Position struct {
	// End is where the last record ended.
	End pg.LSN
	// Previous is where it began, or 0 if it was not read.
	Previous pg.LSN
}

// CorruptError says that the stream is not valid WAL.
type CorruptError struct {
	At    pg.LSN
	Fault string
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("the WAL at %s cannot be read: %s; compare with pg_waldump on the server, and if the damage is there too, go on past it with `walfeed reset`", e.At, e.Fault)
}

func corrupt(at pg.LSN, format string, args ...any) error {
	return &CorruptError{at, fmt.Sprintf(format, args...)}
}

// Reader assembles records from a stream that may be cut anywhere.
type Reader struct {
	layout   Layout
	geometry Geometry
	position Position

	input []byte
	at    pg.LSN // of input[0]; what lies between it and position.End is padding

	header  []byte // the start of a page header that the input ended in
	partial []byte // the start of a record that a page or the input ended in
	start   pg.LSN // of partial
	// inPlace says that partial lies in the input. Otherwise it lies in carried, to outlast one.
	inPlace bool
	carried []byte

	// skipsUnbegun says that the stream may begin within a record.
	skipsUnbegun bool

	err error
}

// NewReader returns a reader that expects the stream from from.End on.
func NewReader(layout Layout, geometry Geometry, from Position) *Reader {
	return &Reader{layout: layout, geometry: geometry, position: from, at: from.End}
}

// SkipUnbegun lets the stream begin at a page that continues a record, which is left out.
func (r *Reader) SkipUnbegun() { r.skipsUnbegun = true }

// Read takes the next bytes of the stream, and adds the records that end in them to the batch.
// It overwrites the input: a record that runs over pages is joined where it lies.
func (r *Reader) Read(input []byte, into *Batch) {
	for r.input = input; r.err == nil; {
		if r.at < r.position.End {
			r.take(int(min(r.position.End-r.at, pg.LSN(len(r.input)))))
		}
		if len(r.input) == 0 {
			if r.inPlace {
				r.partial, r.inPlace = append(r.carried[:0], r.partial...), false
			}
			return
		}
		inPage := uint32(r.at) & (r.geometry.Page - 1)
		if inPage == 0 || len(r.header) > 0 {
			r.err = r.readPageHeader()
			continue
		}
		room := min(len(r.input), int(r.geometry.Page-inPage))
		if len(r.partial) == 0 {
			if r.takeRun(room, into) {
				continue
			}
			r.start = r.at
			if room >= recordHeader {
				if size := le.Uint32(r.input); size >= recordHeader && size <= uint32(room) {
					r.finish(r.take(int(size)), into)
					continue
				}
			}
			r.partial, r.inPlace = r.input[:0:len(r.input)], true
		}
		r.gather(room, into)
	}
	into.Err = r.err
}

// takeRun takes the short records that the next room bytes begin with, and reports whether there were any.
// It is the quick way for nearly all records, and leaves those that are in any way special to [Reader.finish].
func (r *Reader) takeRun(room int, into *Batch) bool {
	if room < recordHeader || Manager(r.input[17]) == ManagerXLOG {
		return false
	}
	run := r.input[:soundPrefix(r.input[:room])]
	count, at, previous := len(into.Frames), r.at, r.position.Previous
	frames := slices.Grow(into.Frames, len(run)/recordHeader)
	for len(run) >= recordHeader && pg.LSN(le.Uint64(run[8:])) == previous && Manager(run[17]) != ManagerXLOG {
		size := int(le.Uint32(run))
		frames = frames[:len(frames)+1]
		frames[len(frames)-1].fill(run[:size], at, at+pg.LSN(padded(size)))
		run, at, previous = run[padded(size):], at+pg.LSN(padded(size)), at
	}
	if into.Frames = frames; len(frames) == count {
		return false
	}
	r.take(int(at - r.at))
	r.position = Position{End: at, Previous: previous}
	return true
}

func (f *Frame) fill(record []byte, start, end pg.LSN) {
	f.body = record[recordHeader:len(record):len(record)]
	f.Start, f.End = start, end
	f.XID, f.Info, f.Manager = pg.ShortXID(le.Uint32(record[4:])), record[16]&0xF0, Manager(record[17])
}

func (r *Reader) take(n int) []byte {
	taken := r.input[:n]
	r.input, r.at = r.input[n:], r.at+pg.LSN(n)
	return taken
}

// gather adds up to room bytes to the incomplete record, and finishes it if it is now whole.
// The buffer grows with the bytes that arrive, never by the length that the record claims.
func (r *Reader) gather(room int, into *Batch) {
	const lengthField = 4
	if len(r.partial) < lengthField {
		r.partial = append(r.partial, r.take(min(room, lengthField-len(r.partial)))...)
		if len(r.partial) < lengthField {
			return
		}
		if size := le.Uint32(r.partial); size < recordHeader || size > maxRecord {
			r.err = corrupt(r.start, "a record has the impossible length %d", size)
		}
		return
	}
	r.partial = append(r.partial, r.take(min(room, r.missing()))...)
	if r.missing() > 0 {
		return
	}
	whole := r.partial
	switch r.partial = nil; {
	case r.inPlace:
	case len(whole) > largestCopied:
		r.carried, into.holdsLarge = nil, true
	default:
		into.joined = append(into.joined, whole...)
		whole, r.carried = into.joined[len(into.joined)-len(whole):], whole
	}
	r.finish(whole, into)
}

func (r *Reader) missing() int { return int(le.Uint32(r.partial)) - len(r.partial) }

func (r *Reader) readPageHeader() error {
	page, size := r.at-pg.LSN(len(r.header)), shortPageHeader
	if uint32(page)&(r.geometry.Segment-1) == 0 {
		size = longPageHeader
	}
	r.header = append(r.header, r.take(min(len(r.input), size-len(r.header)))...)
	if len(r.header) < size {
		return nil
	}
	header := r.header
	r.header = r.header[:0]

	magic, flags, address, remaining := le.Uint16(header), le.Uint16(header[2:]), pg.LSN(le.Uint64(header[8:])), le.Uint32(header[16:])
	switch {
	case len(r.partial) > 0 && (magic != r.layout.magic || address != page):
		return corrupt(r.start, "a record's length of %d leads to %s, where the page has the magic number %04X and says that it belongs at %s",
			le.Uint32(r.partial), page, magic, address)
	case magic != r.layout.magic:
		return corrupt(page, "the page has the magic number %04X where this major has %04X", magic, r.layout.magic)
	case address != page:
		return corrupt(page, "the page says that it belongs at %s", address)
	case (flags&pageIsLong != 0) != (size == longPageHeader):
		return corrupt(page, "the page has the wrong kind of header for segments of %d bytes", r.geometry.Segment)
	case flags&pageOverwrites != 0:
		// The server crashed while it wrote the record, and has begun afresh on this page.
		r.partial = r.partial[:0]
	case len(r.partial) == 0 && flags&pageContinues != 0 && r.skipsUnbegun && r.position.Previous == 0:
		r.position.End = min((r.at+pg.LSN(remaining)+7)&^7, page+pg.LSN(r.geometry.Page))
	case len(r.partial) == 0 && flags&pageContinues != 0:
		return corrupt(page, "the page continues a record that never began")
	case len(r.partial) > 0 && (flags&pageContinues == 0 || int(remaining) != r.missing()):
		return corrupt(r.start, "a record's length of %d does not match the page at %s", le.Uint32(r.partial), page)
	}
	return nil
}

func (r *Reader) finish(whole []byte, into *Batch) {
	header := whole[:recordHeader]
	if checksum(whole) != le.Uint32(header[checksumAt:]) {
		r.err = corrupt(r.start, "a record has a bad CRC")
		return
	}
	if previous := pg.LSN(le.Uint64(header[8:])); previous != r.position.Previous && r.position.Previous != 0 {
		r.err = corrupt(r.start, "a record follows one at %s, but the last one read was at %s", previous, r.position.Previous)
		return
	}
	into.Frames = append(into.Frames, Frame{})
	frame := &into.Frames[len(into.Frames)-1]
	frame.fill(whole, r.start, (r.at+7)&^7)
	if frame.Manager == ManagerXLOG && frame.Info == xlogSwitch {
		last := pg.LSN(r.geometry.Segment - 1)
		frame.End = (frame.End + last) &^ last
	}
	r.position = Position{End: frame.End, Previous: frame.Start}
}
