package storage

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

var (
	errChecksum  = errors.New("its checksum is wrong")
	errMalformed = errors.New("an entry is missing or malformed")
)

func finished(in *wire.Reader) error {
	if in.Err() != nil {
		return errMalformed
	}
	return nil
}

// indexEntry describes a block of the feed, which has the commits that end after one LSN and up to another.
//
//	varints: after, block, time of the last commit, bytes, count × spilled block
//	since format 2: when it was stored, whether it lists its tables, count × (schema, table)
type indexEntry struct {
	after, last pg.LSN
	block       stored.BlockID
	time        pg.Timestamp
	// bytes is what the block and those that it refers to take on disk.
	bytes   int64
	spilled []stored.BlockID
	// storedAt is by walfeed's clock. In format 1 it is the time of the last commit.
	storedAt pg.Timestamp
	// tables are all that it has events of, if listsTables.
	listsTables bool
	tables      []feed.Name
}

func (e *indexEntry) encode() []byte {
	out := wire.AppendUvarint(wire.AppendUvarint([]byte(nil), e.after), e.block)
	out = wire.AppendList(wire.AppendUvarint(wire.AppendUvarint(out, uint64(e.time)), e.bytes), e.spilled)
	out = wire.AppendBool(wire.AppendUvarint(out, uint64(e.storedAt)), e.listsTables)
	out = wire.AppendUvarint(out, len(e.tables))
	for _, name := range e.tables {
		out = wire.AppendBytes(wire.AppendBytes(out, name.Schema), name.Table)
	}
	return out
}

func decodeIndexEntry(key, value []byte) (indexEntry, error) {
	if len(key) != 9 {
		return indexEntry{}, errMalformed
	}
	in := wire.NewReader(value)
	e := indexEntry{
		last: pg.LSN(binary.BigEndian.Uint64(key[1:])), after: pg.LSN(in.Uvarint()), block: stored.BlockID(in.Uvarint()),
		time: pg.Timestamp(in.Uvarint()), bytes: int64(in.Uvarint()), spilled: wire.ReadList[stored.BlockID](&in),
	}
	e.storedAt = e.time
	if in.Len() > 0 {
		e.storedAt, e.listsTables = pg.Timestamp(in.Uvarint()), in.Bool()
		for range in.Count() {
			e.tables = append(e.tables, feed.Name{Schema: string(in.Bytes()), Table: string(in.Bytes())})
		}
	}
	return e, finished(&in)
}

// summary is what a restart needs to know of the feed, so that it need not read it.
//
//	varints: next block, origin, start, last, through, bytes, blocks, count × (loose block, bytes)
type summary struct {
	nextBlock stored.BlockID
	// The feed began after origin. It has every commit after start and up to through; the latest ends at last.
	origin, start, last, through pg.LSN
	bytes, blocks                int64
	// loose has the sizes of the spilled blocks of open transactions.
	loose map[stored.BlockID]int64
	// trimmedTime is that of the last commit that was trimmed. It is 0, and not stored, if that is not known.
	trimmedTime pg.Timestamp
}

func (m *summary) encode() []byte {
	out := wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint([]byte(nil), m.nextBlock), m.origin), m.start), m.last)
	out = wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint(out, m.through), m.bytes), m.blocks)
	out = wire.AppendUvarint(out, len(m.loose))
	for _, id := range slices.Sorted(maps.Keys(m.loose)) {
		out = wire.AppendUvarint(wire.AppendUvarint(out, id), m.loose[id])
	}
	if m.trimmedTime != 0 {
		out = wire.AppendUvarint(out, uint64(m.trimmedTime))
	}
	return out
}

func decodeSummary(value []byte) (summary, error) {
	in := wire.NewReader(value)
	m := summary{
		nextBlock: stored.BlockID(in.Uvarint()), origin: pg.LSN(in.Uvarint()),
		start: pg.LSN(in.Uvarint()), last: pg.LSN(in.Uvarint()), through: pg.LSN(in.Uvarint()),
		bytes: int64(in.Uvarint()), blocks: int64(in.Uvarint()), loose: map[stored.BlockID]int64{},
	}
	for range in.Count() {
		id := stored.BlockID(in.Uvarint())
		m.loose[id] = int64(in.Uvarint())
	}
	if in.Len() > 0 {
		m.trimmedTime = pg.Timestamp(in.Uvarint())
	}
	return m, finished(&in)
}
