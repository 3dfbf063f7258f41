package wal

import (
	"bytes"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
)

// XactOp is what a record of ManagerXact does.
type XactOp uint8

// The operations that change a transaction's state.
const (
	XactCommit         XactOp = 0x00
	XactPrepare        XactOp = 0x10
	XactAbort          XactOp = 0x20
	XactCommitPrepared XactOp = 0x30
	XactAbortPrepared  XactOp = 0x40
)

const (
	xactOpMask        = 0x70
	xactHasInfo       = 0x80
	xactInvalidations = 0x60

	hasDatabase      = 1 << 0
	hasSubxacts      = 1 << 1
	hasDroppedFiles  = 1 << 2
	hasInvalidations = 1 << 3
	hasPreparedXID   = 1 << 4
	hasOrigin        = 1 << 5
	hasGID           = 1 << 7
	hasDroppedStats  = 1 << 8

	fileSize         = 12
	invalidationSize = 16
)

// XactOp classifies a record of ManagerXact.
func (r *Record) XactOp() XactOp { return XactOp(r.Info & xactOpMask) }

// Outcome is a commit or an abort. Its slices are reused by the next ParseOutcome.
type Outcome struct {
	// XID is the transaction that ends, which for a prepared one is not the record's own.
	XID pg.ShortXID
	// Time is when it ended here, and OriginTime when it did at its replication origin, if it has one.
	Time, OriginTime pg.Timestamp
	Subxacts         []pg.ShortXID
	// Dropped are the files that go away with it.
	Dropped []File
	// NamesDatabase holds for every commit under wal_level = logical.
	NamesDatabase bool
}

// ParseOutcome reads a parsed commit or abort.
func (r *Record) ParseOutcome(layout Layout, o *Outcome) error {
	in := wire.NewReader(r.Main)
	o.XID, o.Time, o.Subxacts, o.Dropped = r.XID, pg.Timestamp(in.U64()), o.Subxacts[:0], o.Dropped[:0]
	o.OriginTime = o.Time
	var parts uint32
	if r.Info&xactHasInfo != 0 {
		parts = in.U32()
	}
	list := func(part uint32, itemSize int) []byte {
		if parts&part == 0 {
			return nil
		}
		return in.Take(int(in.U32()) * itemSize)
	}
	o.NamesDatabase = parts&hasDatabase != 0
	if o.NamesDatabase {
		in.Take(8)
	}
	for xids := list(hasSubxacts, 4); len(xids) > 0; xids = xids[4:] {
		o.Subxacts = append(o.Subxacts, pg.ShortXID(le.Uint32(xids)))
	}
	for files := list(hasDroppedFiles, fileSize); len(files) > 0; files = files[fileSize:] {
		o.Dropped = append(o.Dropped, File{pg.OID(le.Uint32(files)), pg.OID(le.Uint32(files[4:])), pg.OID(le.Uint32(files[8:]))})
	}
	list(hasDroppedStats, layout.statsItemSize)
	list(hasInvalidations, invalidationSize)
	if parts&hasPreparedXID != 0 {
		o.XID = pg.ShortXID(in.U32())
		if parts&hasGID != 0 {
			in.Take(bytes.IndexByte(r.Main[len(r.Main)-in.Len():], 0) + 1)
		}
	}
	if parts&hasOrigin != 0 {
		in.U64() // the origin's LSN
		o.OriginTime = pg.Timestamp(in.U64())
	}
	return r.check(&in)
}

// Message is what pg_logical_emit_message wrote.
type Message struct {
	Database        pg.OID
	Transactional   bool
	Prefix, Content []byte
}

// ParseMessage reads a parsed record of ManagerMessage.
func (r *Record) ParseMessage() (Message, error) {
	in := wire.NewReader(r.Main)
	m := Message{Database: pg.OID(in.U32()), Transactional: in.U8() != 0}
	in.Take(3)
	prefixSize, contentSize := int(in.U64()), int(in.U64())
	m.Prefix, m.Content = bytes.TrimSuffix(in.Take(prefixSize), []byte{0}), in.Take(contentSize)
	return m, r.check(&in)
}
