package sinktest

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"github.com/walfeed/walfeed/sinks"
)

const startLSN = sinks.LSN(0xFFFF_FC00) // The feed soon passes 1/0, where LSNs stop sorting as text.

var (
	accounts = newTable(20001, "accounts")
	ledger   = newTable(20002, `Ledger "2026".ü *`)
)

func newTable(oid sinks.OID, name string) *sinks.Table {
	return &sinks.Table{
		OID: oid, Schema: "public", Name: name, Identity: sinks.IdentityKey, Key: []string{"id"},
		Columns: []sinks.Column{{Number: 1, Name: "id", Type: "bigint"}, {Number: 2, Name: "note", Type: "text", Nullable: true}},
	}
}

// unit is a transaction, a lone message or a copy. Its events are made anew each time, so that none is kept.
type unit struct {
	lsn      sinks.LSN // zero for a copy
	copy     string
	replayed bool
	events   iter.Seq[sinks.Event]
}

func (u unit) head(n int) unit { return u.filter(func(i int) bool { return i < n }) }

func (u unit) after(n int) unit { return u.filter(func(i int) bool { return i >= n }) }

func (u unit) filter(keep func(place int) bool) unit {
	all := u.events
	u.events = func(yield func(sinks.Event) bool) {
		place := 0
		for e := range all {
			if keep(place) && !yield(e) {
				return
			}
			place++
		}
	}
	return u
}

// feed makes units, and remembers them as what the destination must hold in the end.
type feed struct {
	steps     int
	units     []unit
	abandoned []string
}

func (f *feed) next() sinks.LSN {
	f.steps++
	return startLSN + sinks.LSN(f.steps)*0x140
}

func (f *feed) time() sinks.Timestamp { return 825_672_600_000_000 + sinks.Timestamp(f.steps)*1000 }

func (f *feed) add(u unit) unit {
	f.units = append(f.units, u)
	return u
}

func (f *feed) replay(u unit) unit {
	u.replayed = true
	return f.add(u)
}

func (f *feed) abandon(u unit) { f.abandoned = append(f.abandoned, u.copy) }

func (f *feed) transaction(changes ...iter.Seq[sinks.Event]) unit {
	lsn := f.next()
	xid, time := sinks.XID(700+f.steps), f.time()
	return f.add(unit{lsn: lsn, events: func(yield func(sinks.Event) bool) {
		stamp := func(e sinks.Event) bool {
			e.LSN, e.XID, e.Time = lsn, xid, time
			return yield(e)
		}
		if !stamp(sinks.Event{Op: sinks.OpBegin}) {
			return
		}
		seqs := map[bool]uint64{} // Schema events are numbered apart.
		for _, change := range changes {
			for e := range change {
				seqs[e.Op == sinks.OpSchema]++
				if e.Seq = seqs[e.Op == sinks.OpSchema]; !stamp(e) {
					return
				}
			}
		}
		stamp(sinks.Event{Op: sinks.OpCommit})
	}})
}

func (f *feed) message(text string) unit {
	lsn := f.next()
	message := &sinks.Message{Prefix: "sinktest", Content: []byte(text)}
	return f.add(unit{lsn: lsn, events: one(sinks.Event{Op: sinks.OpMessage, LSN: lsn, Seq: 1, Message: message})})
}

func (f *feed) copy(table *sinks.Table, first, count int64) unit {
	e := sinks.Event{LSN: f.next(), Time: f.time(), Table: table, Copy: fmt.Sprintf("copy%d", f.steps)}
	return f.add(unit{copy: e.Copy, events: func(yield func(sinks.Event) bool) {
		emit := func(op sinks.Op, seq int64, values sinks.Row) bool {
			e.Op, e.Seq, e.New = op, uint64(seq), values
			return yield(e)
		}
		more := emit(sinks.OpSnapshotBegin, 0, nil)
		for i := int64(0); more && i < count; i++ {
			more = emit(sinks.OpRead, i+1, row(first+i, e.Copy))
		}
		if more {
			emit(sinks.OpSnapshotEnd, count, nil)
		}
	}})
}

func one(e sinks.Event) iter.Seq[sinks.Event] {
	return func(yield func(sinks.Event) bool) { yield(e) }
}

// row writes an empty note as NULL.
func row(id int64, note string) sinks.Row {
	value := []byte("null")
	if note != "" {
		value, _ = json.Marshal(note) // A string cannot fail.
	}
	return fmt.Appendf(nil, `{"id":%d,"note":%s}`, id, value)
}

func key(id int64) sinks.Row { return fmt.Appendf(nil, `{"id":%d}`, id) }

func filler(size int) string { return strings.Repeat("walfeed ", size/8) }

func create(table *sinks.Table) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpSchema, Table: table, Change: &sinks.SchemaChange{Action: sinks.ActionCreate}})
}

func inserts(table *sinks.Table, first, count int64, note string) iter.Seq[sinks.Event] {
	return func(yield func(sinks.Event) bool) {
		for i := range count {
			if !yield(sinks.Event{Op: sinks.OpInsert, Table: table, New: row(first+i, note)}) {
				return
			}
		}
	}
}

func update(table *sinks.Table, id int64, note string) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpUpdate, Table: table, New: row(id, note)})
}

func moveKey(table *sinks.Table, from, to int64) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpUpdate, Table: table, Old: key(from), New: row(to, "moved")})
}

func remove(table *sinks.Table, id int64) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpDelete, Table: table, Old: key(id)})
}

func truncate(table *sinks.Table) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpTruncate, Table: table})
}

func note(text string) iter.Seq[sinks.Event] {
	return one(sinks.Event{Op: sinks.OpMessage, Message: &sinks.Message{Prefix: "sinktest", Transactional: true, Content: []byte(text)}})
}
