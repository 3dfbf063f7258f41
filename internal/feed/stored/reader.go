package stored

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/base/intmap"
	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
)

// Blocks is where a Reader gets its bytes. They must stay unchanged for as long as anyone refers to them.
type Blocks interface {
	// Next returns the next whole transactions, which may begin before the reader's start. At the end of the
	// feed it returns no records, and does not wait.
	Next() (Run, error)
	// Spilled returns a block that a transaction refers to. Those in next will be asked for after it, in that order.
	Spilled(id BlockID, next []BlockID) ([]byte, error)
}

// Run is a stretch of one block.
type Run struct {
	Records []byte
	// StartsBlock says that nothing from here on refers to a shape defined before.
	StartsBlock bool
	// Through is the point up to which the feed has been read after these records.
	Through pg.LSN
}

const (
	batchEvents = 1024
	// stagedBytes bounds the rows of a batch that has passed stages, which can make them far larger than their block.
	stagedBytes = 4 << 20
	// keptShapes bounds the shapes that a reader keeps parsed from one block to the next.
	keptShapes = 4096
	// Lookahead is how many spilled blocks a reader names before it needs them.
	Lookahead = 3
)

var errRecord = errors.New("a record is malformed")

// Reader yields the events of the transactions in a range of the feed.
type Reader struct {
	blocks Blocks
	until  pg.LSN
	// through is the point up to which every transaction has been returned whole.
	through pg.LSN

	records, spilled []byte
	// recordsEnd is what through becomes when records is used up.
	recordsEnd pg.LSN
	open       bool
	skipping   bool
	commit     Commit
	localTime  pg.Timestamp
	// truncation is the transaction's latest TRUNCATE statement.
	truncation *feed.Truncation
	// fields are those of the record that is being read, if it is extended.
	fields   fields
	restated [][]byte
	upcoming [Lookahead]BlockID

	shapes intmap.Map[ShapeID, *parsedShape]
	// last is the shape of the last row.
	last *parsedShape
	// events is the batch. Its spare capacity is all zeros.
	events []feed.Event

	stages []Stage
	limit  func() pg.LSN

	extensionText, keepsBothForms bool
	// chosen holds those rows of the batch in which one form of a value had to be chosen.
	chosen []byte
}

type parsedShape struct {
	id         ShapeID
	definition []byte
	table      *feed.Table
	bothForms  bool
}

// parse reads the definition, and reports whether it is a table's.
func (s *parsedShape) parse() bool {
	table, err := DecodeTable(s.definition)
	if err != nil || table == nil {
		return false
	}
	s.table, s.bothForms = table, table.MayHaveBothForms()
	return true
}

// NewReader returns a reader of the commits that end after one LSN, and at or before another.
func NewReader(blocks Blocks, after, until pg.LSN) *Reader {
	return &Reader{blocks: blocks, through: after, until: until}
}

// Stage changes an event as it is read. The rows that it gives the event must never change.
type Stage func(*feed.Event) error

// AddStage puts a stage after those that the reader has.
func (r *Reader) AddStage(stage Stage) { r.stages = append(r.stages, stage) }

// SetLimit makes the reader take the feed to end, for now, at the point that limit gives.
func (r *Reader) SetLimit(limit func() pg.LSN) { r.limit = limit }

// Through returns the point up to which every transaction has been returned whole.
func (r *Reader) Through() pg.LSN { return r.through }

// InTransaction reports whether the last batch ended inside a transaction.
func (r *Reader) InTransaction() bool { return r.open }

// Done reports whether the whole range has been returned.
func (r *Reader) Done() bool { return r.through >= r.until }

// SetUntil moves the end of the range.
func (r *Reader) SetUntil(until pg.LSN) { r.until = until }

// SetExtensionText chooses between the two forms that some extensions' values are stored in. The default is the raw one.
func (r *Reader) SetExtensionText(asText bool) { r.extensionText = asText }

// KeepBothForms leaves such values as they are stored, for a reader that stores them again.
func (r *Reader) KeepBothForms() { r.keepsBothForms = true }

// Next returns a batch of events, valid until the next call, and none if the feed has no more for now.
// With oneUnit, the batch ends with the first transaction or lone message that ends in it.
func (r *Reader) Next(oneUnit bool) ([]feed.Event, error) {
	clear(r.events)
	r.events, r.chosen = r.events[:0], r.chosen[:0]
	if cap(r.chosen) > 2*BlockSize {
		r.chosen = nil // one huge row must not cost its size for as long as the reader lives
	}
	last, staged := r.until, 0
	if r.limit != nil {
		last = min(last, r.limit())
	}
	for len(r.events) < batchEvents && staged < stagedBytes && (r.open || !r.Done()) {
		source := &r.records
		if len(r.spilled) > 0 {
			source = &r.spilled
		} else if len(r.records) == 0 {
			if len(r.events) > 0 {
				break
			}
			if more, err := r.fetch(); !more {
				return nil, err
			}
			continue
		}
		rest := *source
		if len(rest) < frameSize || uint64(le.Uint32(rest[1:])) > uint64(len(rest)-frameSize) {
			return nil, r.damaged(errRecord)
		}
		kind, end := Kind(rest[0]), frameSize+int(le.Uint32(rest[1:]))
		payload := rest[frameSize:end:end]
		r.fields = nil
		if kind&extended != 0 {
			var valid bool
			kind &^= extended
			if payload, r.fields, valid = splitFields(payload); !valid {
				return nil, r.damaged(errRecord)
			}
		}
		if kind == kindSpilled && len(r.events) > 0 {
			break // so that a batch holds at most one block in memory
		}
		if startsAfter(max(last, r.through), kind, payload) {
			r.reach(last)
			break
		}
		before := len(r.events)
		if before == cap(r.events) {
			r.events = slices.Grow(r.events, 1)
		}
		*source = rest[end:]
		if err := r.read(kind, payload); err != nil {
			return nil, err
		}
		if r.stages != nil && len(r.events) > before {
			size, err := r.runStages(&r.events[before])
			if err != nil {
				return nil, err
			}
			staged += size
		}
		if oneUnit && !r.open && len(r.events) > 0 {
			break
		}
	}
	if len(r.records) == 0 && !r.open {
		r.reach(r.recordsEnd)
	}
	return slices.Clip(r.events), nil
}

func (r *Reader) reach(lsn pg.LSN) { r.through = max(r.through, min(lsn, r.until)) }

func (r *Reader) fetch() (more bool, err error) {
	if r.open {
		return false, r.damaged(errors.New("a block ends inside a transaction"))
	}
	r.reach(r.recordsEnd)
	run, err := r.blocks.Next()
	if err != nil {
		return false, err
	}
	if run.StartsBlock && r.shapes.Len() > keptShapes {
		r.shapes = intmap.Map[ShapeID, *parsedShape]{}
	}
	r.records, r.recordsEnd = run.Records, run.Through
	if len(r.records) == 0 {
		r.reach(r.recordsEnd)
	}
	return len(r.records) > 0, nil
}

func startsAfter(lsn pg.LSN, kind Kind, payload []byte) bool {
	return (kind == kindBegin || kind == kindLone) && len(payload) >= 8 && pg.LSN(le.Uint64(payload)) > lsn
}

func (r *Reader) runStages(e *feed.Event) (rowBytes int, err error) {
	for _, stage := range r.stages {
		if err := stage(e); err != nil {
			return 0, err
		}
	}
	// This comes after the stages, as they may add such values.
	if len(e.Old)+len(e.New) > 0 && r.last.bothForms {
		r.chooseForms(e)
	}
	return len(e.Old) + len(e.New), nil
}

func (r *Reader) damaged(cause error) error {
	return fmt.Errorf("the stored feed after %s is damaged: %w", r.through, cause)
}

// add needs room for one more event.
func (r *Reader) add(op feed.Op, seq uint64) *feed.Event {
	// Filled in place: a literal is built on the stack, and copying it stalls on the stores just made.
	count := len(r.events)
	r.events = r.events[:count+1]
	e := &r.events[count]
	e.Op, e.Seq = op, seq
	e.LSN, e.XID, e.Time, e.LocalTime = r.commit.LSN, r.commit.XID, r.commit.Time, r.localTime
	return e
}

func (r *Reader) read(kind Kind, payload []byte) error {
	if r.skipping && kind != kindShape {
		r.skipping = kind != kindCommit
		return nil
	}
	if standsOutside := kind == kindBegin || kind == kindLone; standsOutside == r.open && kind != kindShape {
		return r.damaged(errRecord)
	}
	switch kind {
	case Insert, Update, Delete, Truncate:
		return r.readRow(kind, payload)
	case kindBegin:
		return r.readBegin(payload)
	case kindCommit:
		r.add(feed.OpCommit, 0)
		r.open, r.through, r.restated = false, r.commit.LSN, nil
		return nil
	}
	return r.readOther(kind, payload)
}

func (r *Reader) readOther(kind Kind, payload []byte) error {
	in := wire.NewReader(payload)
	switch kind {
	case kindShape:
		r.define(ShapeID(in.U32()), in.Rest())
	case kindMessage:
		r.add(feed.OpMessage, in.U64()).Message = readMessage(&in, true)
	case kindLone:
		r.commit, r.localTime = Commit{LSN: pg.LSN(in.U64())}, 0
		if r.commit.LSN > r.through {
			r.add(feed.OpMessage, 1).Message = readMessage(&in, false)
			r.through = r.commit.LSN
		}
	case kindSchema:
		return r.readSchemaChange(&in)
	case kindRestated:
		r.restated = append(r.restated, in.Rest())
	case kindSpilled:
		return r.enterSpilled(BlockID(in.U64()), int(in.U32()))
	default:
		return r.damaged(errRecord)
	}
	if in.Err() != nil {
		return r.damaged(errRecord)
	}
	return nil
}

func (r *Reader) readBegin(payload []byte) error {
	if len(payload) < beginSize {
		return r.damaged(errRecord)
	}
	r.commit.LSN, r.commit.XID, r.commit.Time = pg.LSN(le.Uint64(payload)), pg.XID(le.Uint64(payload[8:])), pg.Timestamp(le.Uint64(payload[16:]))
	if r.skipping = r.commit.LSN <= r.through; r.skipping {
		return nil
	}
	r.open, r.localTime, r.truncation = true, r.commit.Time, nil
	if value := r.fields.find(tagLocalTime); len(value) == 8 {
		r.localTime = pg.Timestamp(le.Uint64(value))
	}
	if e := r.add(feed.OpBegin, 0); len(payload) > beginSize {
		e.Origin = string(payload[beginSize:])
	}
	return nil
}

var rowOps = [...]feed.Op{Insert: feed.OpInsert, Update: feed.OpUpdate, Delete: feed.OpDelete, Truncate: feed.OpTruncate}

func (r *Reader) readRow(kind Kind, payload []byte) error {
	const fixed = rowHeaderSize - frameSize
	if len(payload) < fixed {
		return r.damaged(errRecord)
	}
	oldEnd := fixed + int(le.Uint32(payload[12:]))
	newEnd := oldEnd + int(le.Uint32(payload[16:]))
	if newEnd > len(payload) {
		return r.damaged(errRecord)
	}
	if id := ShapeID(le.Uint32(payload[8:])); r.last == nil || r.last.id != id {
		shape := r.shapes.Get(id)
		if shape == nil || shape.table == nil && !shape.parse() {
			return r.damaged(fmt.Errorf("a row has no valid shape %d", id))
		}
		r.last = shape
	}
	e := r.add(rowOps[kind], le.Uint64(payload))
	e.Table = r.last.table
	if oldEnd > fixed {
		e.Old = payload[fixed:oldEnd:oldEnd]
	}
	if newEnd > oldEnd {
		e.New = payload[oldEnd:newEnd:newEnd]
	}
	if r.last.bothForms && r.stages == nil {
		r.chooseForms(e)
	}
	if len(payload) > newEnd {
		e.Unchanged = payload[newEnd:]
	}
	if kind == Truncate {
		if value := r.fields.find(tagTruncated); value != nil {
			in := wire.NewReader(value)
			r.truncation = &feed.Truncation{FirstSeq: e.Seq, Tables: wire.ReadList[pg.OID](&in)}
		}
		e.Truncation = r.truncation
	}
	return nil
}

func (r *Reader) chooseForms(e *feed.Event) {
	if !r.keepsBothForms {
		e.Old, e.New = r.choose(e.Old), r.choose(e.New)
	}
}

// choose returns the row with one form of each value.
func (r *Reader) choose(row feed.Row) feed.Row {
	if !row.HasRawValue() {
		return row
	}
	start := len(r.chosen)
	r.chosen = feed.AppendChosen(r.chosen, row, r.extensionText)
	return slices.Clip(r.chosen[start:])
}

func (r *Reader) define(id ShapeID, definition []byte) {
	if known := r.shapes.Get(id); known == nil || !bytes.Equal(known.definition, definition) {
		r.shapes.Set(id, &parsedShape{id: id, definition: bytes.Clone(definition)})
		r.last = nil
	}
}

func readMessage(in *wire.Reader, transactional bool) *feed.Message {
	return &feed.Message{Prefix: string(in.Take(int(in.U32()))), Transactional: transactional, Content: in.Rest()}
}

func (r *Reader) readSchemaChange(in *wire.Reader) error {
	seq, text := in.U64(), in.Rest()
	if seq-1 < uint64(len(r.restated)) {
		text = r.restated[seq-1]
	}
	change, err := DecodeSchemaChange(text)
	if err != nil {
		return r.damaged(err)
	} else if change == nil {
		return nil
	}
	for i, column := range change.Table.Columns {
		if column.Fill != nil && !r.keepsBothForms {
			change.Table.Columns[i].Fill = feed.AppendChosenValue(nil, feed.Value(column.Fill), r.extensionText)
		}
	}
	e := r.add(feed.OpSchema, seq)
	e.Table = change.Table
	e.Change = &feed.SchemaChange{
		Action: change.Action, Previous: change.Previous, Rewritten: change.Rewritten, Approximate: change.Approximate,
		RootDropped: change.RootDropped, AsOf: change.AsOf,
	}
	return nil
}

func (r *Reader) enterSpilled(id BlockID, size int) error {
	block, err := r.blocks.Spilled(id, r.nextSpilled())
	if err != nil {
		return err
	}
	if size > len(block) || len(r.spilled) > 0 {
		return r.damaged(errRecord)
	}
	r.spilled = block[:size]
	return nil
}

// nextSpilled lists the blocks that the next records refer to. It stops at an oversized one, which is not worth its memory yet.
func (r *Reader) nextSpilled() []BlockID {
	next := r.upcoming[:0]
	for in := wire.NewReader(r.records); len(next) < Lookahead && Kind(in.U8()) == kindSpilled && in.U32() == spilledSize; {
		id, size := BlockID(in.U64()), in.U32()
		if in.Err() != nil || size > BlockSize+BlockSlack {
			break
		}
		next = append(next, id)
	}
	return next
}
