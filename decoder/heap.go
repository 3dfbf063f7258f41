package decoder

import (
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/internal/serve/status"
	"github.com/walfeed/walfeed/reorder"
)

func (d *Decoder) routeHeap(record *wal.Record) (status.Route, error) {
	op := record.HeapOp()
	if op == wal.HeapNone {
		return d.routePages(record)
	}
	d.lastXID = record.XID
	if op == wal.HeapTruncate {
		return d.routeTruncate(record)
	}
	change := &d.change
	if err := record.ParseRowChange(op, change); err != nil {
		return 0, err
	}
	block := &record.Blocks[0]
	switch {
	case block.File.Database != d.database:
		if op == wal.HeapInsert && d.catalog.HoldsOrigins(block) {
			return status.RouteCatalog, d.catalog.AddOrigin(record, change.Offset, d.writer(record))
		}
		return status.RouteSkipped, nil
	case !change.Logical && d.catalog.Watches(block):
		return status.RouteCatalog, d.replayCatalog(record, op)
	case op == wal.HeapDelete && block.File.Number < pg.FirstUserOID:
		return status.RouteSkipped, nil // only the files that initdb made have such numbers
	case !change.Logical && op != wal.HeapDelete && op != wal.HeapConfirm:
		// The server logs no tuple for decoding from the other catalogs, or from what CLUSTER copies.
		return status.RouteSkipped, d.verifyLevel(record, op)
	}
	by := d.writer(record)
	if d.builder.InBase(by.Top) {
		return status.RouteSkipped, nil
	}
	if op == wal.HeapConfirm || op == wal.HeapDelete && change.Speculative {
		return d.settleSpeculative(record, op, by), nil
	}
	return d.routeRows(record, op, by), nil
}

// routePages takes a record that changes no row, but may carry a catalog page.
func (d *Decoder) routePages(record *wal.Record) (status.Route, error) {
	took, err := d.catalog.TakeImages(record)
	// full_page_writes may have been off at the start of the slot. Once it is known to be on, no page can be missed.
	needsImage := record.Manager != wal.ManagerXLOG && !record.MarksVisible()
	if err == nil && needsImage && record.End <= d.builder.ConsistentAt() {
		err = d.catalog.RequireKnown(record)
	}
	if took {
		return status.RouteCatalog, err
	}
	return status.RouteSkipped, err
}

func (d *Decoder) replayCatalog(record *wal.Record, op wal.HeapOp) error {
	if _, err := d.catalog.TakeImages(record); err != nil {
		return err
	}
	var by catalog.Writer
	if op != wal.HeapInPlace {
		by = d.writer(record)
	}
	if err := d.catalog.Replay(record, op, &d.change, by); err != nil {
		return err
	}
	if changes := d.catalog.Find(by.Top); changes != nil {
		d.emitSchemaChanges(changes, by, record.Start)
	}
	return nil
}

func placeOf(record *wal.Record, offset uint16) reorder.Place {
	block := &record.Blocks[0]
	return reorder.Place{Tablespace: block.File.Tablespace, File: block.File.Number, Page: block.Number, Offset: offset}
}

func (d *Decoder) settleSpeculative(record *wal.Record, op wal.HeapOp, by catalog.Writer) status.Route {
	t := d.buffer.Find(by.Top)
	if t == nil {
		return status.RouteSkipped
	}
	t.Enter(by.XID)
	if op == wal.HeapConfirm {
		t.Confirm(placeOf(record, d.change.Offset))
	} else {
		t.Withdraw(placeOf(record, d.change.Offset))
	}
	return status.RouteDecoded
}

// routeRows takes an insert, an update or a delete. What goes wrong is held against the transaction,
// and not the stream, since the transaction may yet abort.
func (d *Decoder) routeRows(record *wal.Record, op wal.HeapOp, by catalog.Writer) status.Route {
	change, changes := &d.change, d.catalog.Find(by.Top)
	relation, err := d.catalog.ByFile(&record.Blocks[0].File, changes)
	switch {
	case err != nil && op == wal.HeapDelete && change.Old == nil && errors.Is(err, catalog.ErrUnknownFile):
		return status.RouteSkipped // pg_class does not name the files of the mapped catalogs
	case err != nil:
		fail(d.enter(by, record.Start), record, nil, err)
		return status.RouteDecoded
	case relation.Role == catalog.RoleToast && op == wal.HeapInsert:
		t := d.enter(by, record.Start)
		if err := d.addChunk(t, relation, record.Blocks[0].Data); err != nil {
			fail(t, record, nil, err)
		}
		return status.RouteDecoded
	case relation.Role != catalog.RoleTable:
		if relation.Role == catalog.RoleTransient && changes != nil {
			changes.RowsRewritten(relation.Rewrites, by.XID)
		}
		if t := d.buffer.Find(by.Top); t != nil && change.EndsBatch {
			t.ClearChunks()
		}
		return status.RouteSkipped
	}

	d.announce(changes, by, record.Start)
	t, route := d.enter(by, record.Start), status.RouteDecoded
	if !d.filter.follows(relation) {
		route = status.RouteSkipped
		d.leaveOut(t, record, op, by)
	} else if err := d.addRows(t, relation, record, op, by); err != nil {
		fail(t, record, relation, err)
	}
	if change.EndsBatch {
		t.ClearChunks()
	}
	return route
}

func fail(t *reorder.Txn, record *wal.Record, relation *catalog.Relation, cause error) {
	failure := reorder.Failure{Text: fmt.Sprintf("the change at %s cannot be decoded: %v", record.Start, cause)}
	if relation != nil {
		failure.Table = relation.Shape.Definition
	}
	t.Fail(failure)
}

func (d *Decoder) leaveOut(t *reorder.Txn, record *wal.Record, op wal.HeapOp, by catalog.Writer) {
	switch {
	case d.change.Speculative:
		t.Speculate(by.XID, placeOf(record, d.change.Offset), t.SpeculativeTail(), nil)
	case op == wal.HeapMultiInsert:
		for range d.change.Count {
			t.Skip()
		}
	default:
		t.Skip()
	}
}

var rowKinds = [...]stored.Kind{wal.HeapInsert: stored.Insert, wal.HeapUpdate: stored.Update, wal.HeapDelete: stored.Delete}

func (d *Decoder) addRows(t *reorder.Txn, relation *catalog.Relation, record *wal.Record, op wal.HeapOp, by catalog.Writer) error {
	change, data := &d.change, record.Blocks[0].Data
	if change.Speculative {
		tail, err := d.rows.append(t.SpeculativeTail(), t, relation, stored.Insert, record, change, data)
		if err == nil {
			t.Speculate(by.XID, placeOf(record, change.Offset), tail, relation.Shape)
		}
		return err
	}
	if op != wal.HeapMultiInsert {
		return d.addRow(t, relation, rowKinds[op], data)
	}
	for i := range change.Count {
		tuple, rest, err := wal.NextInserted(data)
		if err == nil {
			err = d.addRow(t, relation, stored.Insert, tuple)
		}
		data = rest
		if err != nil {
			// Should the table be left out for this, the changes after it keep their numbers.
			for range change.Count - i - 1 {
				t.Skip()
			}
			return err
		}
	}
	return nil
}

func (d *Decoder) addRow(t *reorder.Txn, relation *catalog.Relation, kind stored.Kind, tuple []byte) error {
	tail, err := d.rows.append(t.Tail(), t, relation, kind, &d.record, &d.change, tuple)
	if err == nil {
		t.Add(tail, relation.Shape)
	}
	return err
}

var chunkLayouts = []heap.Layout{{Len: 4, Align: 4}, {Len: 4, Align: 4}, {Len: heap.Varlena, Align: 4}}

func (d *Decoder) addChunk(t *reorder.Txn, toast *catalog.Relation, logged []byte) error {
	var values [3][]byte
	if _, err := heap.SplitLogged(logged, chunkLayouts, values[:]); err != nil {
		return err
	}
	data, plain := heap.Uncompressed(values[2])
	if values[0] == nil || values[1] == nil || !plain {
		return errors.New("a chunk of an out-of-line value is malformed")
	}
	return t.AddChunk(toast.OID, oidOf(values[0]), le.Uint32(values[1]), data)
}

func (d *Decoder) routeTruncate(record *wal.Record) (status.Route, error) {
	database, oids, err := record.ParseTruncate()
	if err != nil || database != d.database {
		return status.RouteSkipped, err
	}
	by := d.writer(record)
	if d.builder.InBase(by.Top) {
		return status.RouteSkipped, nil
	}
	changes := d.catalog.Find(by.Top)
	d.announce(changes, by, record.Start)
	t := d.enter(by, record.Start)
	statement := oids
	for _, oid := range oids {
		relation, err := d.catalog.ByOID(oid, changes)
		switch {
		case err != nil:
			fail(t, record, nil, err)
		case relation.Role != catalog.RoleTable:
		case !d.filter.follows(relation):
			t.Skip()
		default:
			t.Add(stored.AppendTruncate(t.Tail(), relation.Shape.ID, statement), relation.Shape)
			statement = nil
		}
	}
	return status.RouteDecoded, nil
}
