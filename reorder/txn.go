package reorder

import (
	"slices"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/serve/status"
)

// Txn is an open top-level transaction, with the changes of all its subtransactions.
type Txn struct {
	buffer *Buffer
	progress

	// These keep their memory for the next transaction.
	tail        []byte
	shapes      shapeSet
	marks       markStack
	toast       toast
	speculative []speculativeRow
	// speculativeRows holds their records, one after another.
	speculativeRows []byte
}

// progress is the part of a transaction that starts from zero.
type progress struct {
	xid   pg.XID
	first pg.LSN

	spilled     []spilledBlock
	spilledSize int64

	counters
	failures []Failure
	// restated is set just before the commit, so no checkpoint has it.
	restated []*stored.SchemaChange

	// leftOut says that the filter dropped some of its rows or columns, and partial that it has since been widened.
	leftOut, partial bool
	// widens says that its DDL brings a table into the filter.
	widens bool
	// saved says that a checkpoint holds it, and changed that the next must write it.
	saved, changed bool
}

type spilledBlock struct {
	block stored.BlockID
	// size is less than the block's after a rollback into it.
	size int
}

// counters number a transaction's events. A rollback winds them back, so that they depend only on what commits.
type counters struct {
	seq, schemaSeq uint64
	// events and schemaEvents count those of each that the filter lets through.
	events, schemaEvents uint64
}

// Failure is a change that could not be decoded. It matters only if its transaction commits.
type Failure struct {
	// Table is the definition of its shape, if that is known.
	Table []byte
	Text  string
}

func (t *Txn) size() int64 { return t.spilledSize + int64(len(t.tail)) }

func (t *Txn) describe() *status.Transaction {
	return &status.Transaction{XID: t.xid, FirstLSN: t.first, Bytes: t.size()}
}

func (t *Txn) reset() {
	t.dropChunks()
	stored.Recycle(t.tail)
	clear(t.shapes.list)
	t.tail, t.shapes, t.marks = reusable(t.tail), shapeSet{list: t.shapes.list[:0]}, markStack{latest: t.marks.latest[:0]}
	t.speculative, t.speculativeRows = t.speculative[:0], reusable(t.speculativeRows)
	t.progress = progress{}
}

func reusable(buffer []byte) []byte {
	if cap(buffer) > maxSpareTail {
		return nil
	}
	return buffer[:0]
}

// Enter says that xid, the transaction's own or a subtransaction's, makes the changes that follow.
func (t *Txn) Enter(xid pg.XID) {
	t.changed = true
	if xid != t.xid && t.marks.lastXID() < xid {
		t.marks.push(mark{xid: xid, size: t.size(), failures: len(t.failures), counters: t.counters})
	}
}

// Tail returns the buffer to which the caller appends one record, for Add.
func (t *Txn) Tail() []byte { return t.tail }

// Add numbers and keeps the change that was appended to Tail. shape is nil for a message.
func (t *Txn) Add(tail []byte, shape *stored.Shape) {
	if shape != nil && t.buffer.excluder.columns != nil {
		if tail, shape = t.exclude(tail, len(t.tail), shape); shape == nil {
			return
		}
	}
	if shape != nil {
		t.shapes.add(shape)
	}
	t.seq++
	t.events++
	t.keep(tail, t.seq)
}

// AddSchemaChange numbers and keeps a schema change, which is nil if the filter leaves it out.
func (t *Txn) AddSchemaChange(change *stored.SchemaChange) {
	t.schemaSeq++
	if change != nil {
		t.schemaEvents++
	}
	t.keep(stored.AppendSchemaChange(t.tail, t.buffer.excluder.change(change)), t.schemaSeq)
}

// AddLastSchemaChange keeps a schema change just before the commit. Call it in the order of the tables' OIDs,
// from which such changes take their numbers, because only the tables that the filter follows can have one.
func (t *Txn) AddLastSchemaChange(change *stored.SchemaChange) {
	t.schemaEvents++
	t.keep(stored.AppendSchemaChange(t.tail, t.buffer.excluder.change(change)), t.schemaSeq+uint64(change.Table.OID))
}

// Restate replaces the schema changes so far, one for one, just before the commit. nil leaves one out.
func (t *Txn) Restate(changes []*stored.SchemaChange) {
	t.restated, t.schemaEvents = changes, 0
	for _, change := range changes {
		if change != nil {
			t.schemaEvents++
		}
	}
}

// Skip counts a change that the filter leaves out, so that the others' numbers do not depend on the filter.
func (t *Txn) Skip() { t.seq, t.leftOut = t.seq+1, true }

// Fail counts a change that could not be decoded. Only a table's first failure is kept.
func (t *Txn) Fail(f Failure) {
	t.Skip()
	if !slices.ContainsFunc(t.failures, func(known Failure) bool { return string(known.Table) == string(f.Table) }) {
		t.failures = append(t.failures, f)
	}
}

// First returns where the transaction's first change is.
func (t *Txn) First() pg.LSN { return t.first }

// Shapes returns the shapes of its rows, also of those that were rolled back.
func (t *Txn) Shapes() []*stored.Shape { return t.shapes.list }

// Failures returns the changes that could not be decoded and were not rolled back.
func (t *Txn) Failures() []Failure { return t.failures }

// Partial reports whether the transaction may lack rows of a table that joined the feed while it was open.
func (t *Txn) Partial() bool { return t.partial }

// SetWidens records that the transaction's DDL brings a table into the filter.
func (t *Txn) SetWidens() { t.widens = true }

// Widens reports whether SetWidens was called.
func (t *Txn) Widens() bool { return t.widens }

func (t *Txn) keep(tail []byte, seq uint64) {
	stored.SetSeq(tail[len(t.tail):], seq)
	b := t.buffer
	if len(tail) >= largeTail && cap(tail) < stored.BlockSize {
		tail = append(stored.NewBlock(), tail...) // once, where growing would move it many times
	}
	b.memory += int64(cap(tail) - cap(t.tail))
	t.tail = tail
	if len(tail) >= stored.BlockSize {
		t.spill(stored.NewBlock())
	}
	if b.memory > b.limit {
		b.relieve()
	}
}

// spill stores the tail, and goes on in next.
func (t *Txn) spill(next []byte) {
	b := t.buffer
	if size := len(t.tail); size > 0 {
		t.spilled = append(t.spilled, spilledBlock{block: b.store.Spill(t.tail), size: size})
		t.spilledSize += int64(size)
		b.spill.Bytes += int64(size)
		b.spill.TotalBytes += uint64(size)
		b.spill.TotalBlocks++
	}
	b.memory += int64(cap(next) - cap(t.tail))
	t.tail, t.changed = next, true
}

// Rollback drops the changes of a subtransaction and of its descendants, which have the higher xids.
func (t *Txn) Rollback(sub pg.XID) {
	m, found := t.marks.cut(sub)
	if !found {
		return
	}
	t.failures, t.counters, t.changed = t.failures[:m.failures], m.counters, true
	t.dropChunks()
	for len(t.speculative) > 0 && t.speculative[len(t.speculative)-1].xid >= sub {
		t.dropSpeculative(len(t.speculative) - 1)
	}
	t.tail = t.tail[:max(m.size-t.spilledSize, 0)]
	for t.spilledSize > m.size {
		last := &t.spilled[len(t.spilled)-1]
		cut := min(int64(last.size), t.spilledSize-m.size)
		last.size -= int(cut)
		t.spilledSize -= cut
		t.buffer.spill.Bytes -= cut
		if last.size == 0 {
			t.buffer.store.Discard(last.block)
			t.spilled = t.spilled[:len(t.spilled)-1]
		}
	}
}

// Stray returns a subtransaction that has changes but is not among those that commit, or 0. committed is sorted.
func (t *Txn) Stray(committed []pg.XID) pg.XID {
	for m := range t.marks.all {
		if _, found := slices.BinarySearch(committed, m.xid); !found {
			return m.xid
		}
	}
	return 0
}

// shapeSet holds the shapes that a transaction uses. Most use a few, for which a scan beats a map.
type shapeSet struct {
	list  []*stored.Shape
	index map[*stored.Shape]struct{}
}

func (s *shapeSet) add(shape *stored.Shape) {
	const scanned = 16
	if slices.Contains(s.list[:min(len(s.list), scanned)], shape) {
		return
	}
	if len(s.list) >= scanned {
		if _, known := s.index[shape]; known {
			return
		}
		if s.index == nil {
			s.index = map[*stored.Shape]struct{}{}
		}
		s.index[shape] = struct{}{}
	}
	s.list = append(s.list, shape)
}
