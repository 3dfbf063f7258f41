package native

import (
	"slices"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
)

// The first members of an event are short, and mostly those of the event before. They are kept in arrays that fit
// their longest text, because the compiler copies a whole array without a call.
const (
	openingRoom = 32 // {"op":"snapshot_begin
	lsnRoom     = 32 // ","lsn":"0/1A2B5C8"
	commitRoom  = 80 // ,"xid":812,"time":"2026-03-01T09:30:00.120000Z"
)

type opening struct {
	text [openingRoom]byte
	size uint8
}

var openings = func() (all [1 << 8]opening) {
	for op := range all {
		all[op].size = uint8(copy(all[op].text[:], `{"op":"`+feed.Op(op).String()))
	}
	return all
}()

func appendOpening(dst []byte, op feed.Op) []byte {
	return append(dst, openings[op].text[:openings[op].size]...)
}

// stamp is the text that a transaction's events share, with what it was made from.
type stamp struct {
	lsn  pg.LSN
	xid  pg.XID
	time pg.Timestamp

	lsnText             [lsnRoom]byte
	commitText          [commitRoom]byte
	lsnSize, commitSize int

	clock jsontext.Clock
}

// appendWithLSN appends an event's start, up to its LSN. It leaves room for a commit's members after that.
func (s *stamp) appendWithLSN(dst []byte, e *feed.Event) []byte {
	if e.LSN != s.lsn || s.lsnSize == 0 {
		s.lsn, s.lsnSize = e.LSN, len(append(e.LSN.Append(append(s.lsnText[:0], `","lsn":"`...)), '"'))
	}
	dst = slices.Grow(dst, openingRoom+lsnRoom+commitRoom)
	room, first := (*[openingRoom + lsnRoom]byte)(dst[len(dst):cap(dst)]), &openings[e.Op]
	size := int(first.size) % openingRoom // which changes nothing, and spares a check of bounds
	*(*[openingRoom]byte)(room[:]) = first.text
	*(*[lsnRoom]byte)(room[size:]) = s.lsnText
	return dst[:len(dst)+size+s.lsnSize]
}

// appendWithCommit appends an event's start, up to the time of its commit.
func (s *stamp) appendWithCommit(dst []byte, e *feed.Event) []byte {
	if e.XID != s.xid || e.Time != s.time || s.commitSize == 0 {
		text := jsontext.AppendUint(append(s.commitText[:0], `,"xid":`...), uint64(e.XID))
		s.xid, s.time, s.commitSize = e.XID, e.Time, len(append(s.clock.Append(append(text, `,"time":"`...), e.Time), '"'))
	}
	dst = s.appendWithLSN(dst, e)
	*(*[commitRoom]byte)(dst[len(dst):cap(dst)]) = s.commitText
	return dst[:len(dst)+s.commitSize]
}
