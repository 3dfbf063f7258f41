package reorder

import (
	"bytes"
	"fmt"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// A transaction is stored as varints, with byte strings after their lengths.
//
//	first LSN, left out, partial, widens, counters, tail
//	count × (block, size)
//	count × shape
//	count × (xid, size, failures, counters)
//	count × (table, text)
//	TOAST data, count × (relation, id, chunks, start, end)
//	speculative rows, count × (xid, tablespace, file, page, offset, start, end, has shape, [shape])
//	since format 2: how many pieces hold the start of the TOAST data, and their size
//
//	counters: seq, schema seq, events, schema events     shape: id, definition

// Save hands over each transaction that changed since the last call, with a nil state for one that has ended.
func (b *Buffer) Save(put func(top pg.XID, state []byte)) {
	for _, top := range b.ended {
		put(top, nil)
	}
	b.ended = b.ended[:0]
	for top, t := range b.open.All {
		if t.changed {
			put(top, t.encode())
			t.saved, t.changed = true, false
		}
	}
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = wire.AppendUvarint(dst, n)
	}
	return dst
}

func appendShape(dst []byte, shape *stored.Shape) []byte {
	return wire.AppendBytes(wire.AppendUvarint(dst, shape.ID), shape.Definition)
}

func (t *Txn) encode() []byte {
	out := wire.AppendBool(wire.AppendBool(wire.AppendUvarint([]byte(nil), t.first), t.leftOut), t.partial)
	out = wire.AppendBytes(appendNumbers(wire.AppendBool(out, t.widens), t.seq, t.schemaSeq, t.events, t.schemaEvents), t.tail)
	out = wire.AppendUvarint(out, len(t.spilled))
	for _, s := range t.spilled {
		out = appendNumbers(out, uint64(s.block), uint64(s.size))
	}
	out = wire.AppendUvarint(out, len(t.shapes.list))
	for _, shape := range t.shapes.list {
		out = appendShape(out, shape)
	}
	out = t.marks.append(out)
	out = wire.AppendUvarint(out, len(t.failures))
	for _, f := range t.failures {
		out = wire.AppendBytes(wire.AppendBytes(out, f.Table), f.Text)
	}
	out = wire.AppendUvarint(wire.AppendBytes(out, t.toast.data[t.toast.inPieces:]), len(t.toast.values))
	for _, v := range t.toast.values {
		out = appendNumbers(out, uint64(v.relation), uint64(v.id), uint64(v.chunks), uint64(v.start), uint64(v.end))
	}
	out = wire.AppendUvarint(wire.AppendBytes(out, t.speculativeRows), len(t.speculative))
	for _, row := range t.speculative {
		p := row.place
		out = appendNumbers(out, uint64(row.xid), uint64(p.Tablespace), uint64(p.File), uint64(p.Page), uint64(p.Offset))
		out = wire.AppendBool(appendNumbers(out, uint64(row.start), uint64(row.end)), row.shape != nil)
		if row.shape != nil {
			out = appendShape(out, row.shape)
		}
	}
	return appendNumbers(out, uint64(t.toast.pieces), uint64(t.toast.inPieces))
}

func readCounters(in *wire.Reader) counters {
	return counters{seq: in.Uvarint(), schemaSeq: in.Uvarint(), events: in.Uvarint(), schemaEvents: in.Uvarint()}
}

// Restore reopens a transaction that Save handed over.
func (b *Buffer) Restore(top pg.XID, state []byte) error {
	in := wire.NewReader(state)
	number := func() int { return int(in.Uvarint()) }
	oid := func() pg.OID { return pg.OID(in.Uvarint()) }
	readShape := func() *stored.Shape {
		return &stored.Shape{ID: stored.ShapeID(in.Uvarint()), Definition: bytes.Clone(in.Bytes())}
	}

	t := &Txn{buffer: b}
	t.progress = progress{xid: top, saved: true, first: pg.LSN(in.Uvarint()), leftOut: in.Bool(), partial: in.Bool(), widens: in.Bool()}
	t.counters, t.tail = readCounters(&in), bytes.Clone(in.Bytes())
	for range in.Count() {
		s := spilledBlock{block: stored.BlockID(in.Uvarint()), size: number()}
		t.spilled, t.spilledSize = append(t.spilled, s), t.spilledSize+int64(s.size)
	}
	for range in.Count() {
		t.shapes.add(readShape())
	}
	for range in.Count() {
		t.marks.push(readMark(&in))
	}
	for range in.Count() {
		t.failures = append(t.failures, Failure{Table: bytes.Clone(in.Bytes()), Text: string(in.Bytes())})
	}
	t.toast.data = bytes.Clone(in.Bytes())
	for range in.Count() {
		t.toast.values = append(t.toast.values, toastValue{relation: oid(), id: oid(), chunks: uint32(number()), start: number(), end: number()})
	}
	t.speculativeRows = bytes.Clone(in.Bytes())
	for range in.Count() {
		row := speculativeRow{xid: pg.XID(in.Uvarint())}
		row.place = Place{Tablespace: oid(), File: oid(), Page: uint32(number()), Offset: uint16(number())}
		row.start, row.end = number(), number()
		if in.Bool() {
			row.shape = readShape()
		}
		t.speculative = append(t.speculative, row)
	}
	if in.Len() > 0 {
		t.toast.pieces, t.toast.inPieces = number(), number()
	}
	if err := in.Err(); err != nil {
		return fmt.Errorf("the saved transaction %d is damaged: %w", top, err)
	}
	if t.leftOut && b.excluder.widened {
		t.partial, t.changed = true, true
	}
	b.open.Set(top, t)
	b.memory += int64(cap(t.tail))
	b.spill.Bytes += t.spilledSize
	if b.memory > b.limit {
		b.relieve()
	}
	return nil
}
