package catalog

import (
	"slices"

	"github.com/walfeed/walfeed/internal/pg"
)

// settle works out which relations the transaction's changes affect.
func (t *Txn) settle() {
	if t.generation != t.catalog.generation {
		t.generation = t.catalog.generation
		t.own.expire()
		t.reconsiderShared()
		t.touch()
	}
	if len(t.pending.list) == 0 {
		return
	}
	t.touch()
	walk := dependents{catalog: t.catalog}
	for _, subject := range t.pending.take() {
		walk.visit(subject)
		// The links have no fixed order, so only the subject's own place in the order is fixed.
		if subject.kind == kindClass && len(walk.found) > 0 {
			slices.Sort(walk.found[1:])
		} else {
			slices.Sort(walk.found)
		}
		for _, oid := range walk.found {
			t.affected.add(oid)
			t.unannounced.add(oid)
			t.own.expireOne(oid)
		}
		walk.found = walk.found[:0]
	}
}

func (t *Txn) reconsiderShared() {
	for _, subject := range t.shared.list {
		t.pending.add(subject)
	}
}

// dependents finds the relations whose shape depends on an object. It follows every version of
// every row, whoever sees it, because finding too many does no harm.
type dependents struct {
	catalog *Catalog
	seen    orderedSet[key]
	found   []pg.OID
}

func (d *dependents) visit(object key) {
	if !d.seen.add(object) {
		return
	}
	switch object.kind {
	case kindClass:
		d.visitRelation(object.oid)
	case kindType:
		d.visitType(object.oid)
	case kindNamespace:
		d.follow(link{kind: linkMember, oid: object.oid})
	}
}

func (d *dependents) follow(l link) {
	for v := range d.catalog.links.all(l) {
		d.visit(v.row.subject())
	}
}

func (d *dependents) visitRelation(oid pg.OID) {
	d.found = append(d.found, oid)
	if versions := d.catalog.rows[classKey(oid)]; len(versions) > 0 {
		c := versions[len(versions)-1].row.(*class)
		d.visit(typeKey(c.rowType))
		if c.relkind == relkindPartitioned {
			d.follow(link{kind: linkChild, oid: oid})
		}
	}
}

func (d *dependents) visitType(oid pg.OID) {
	d.follow(usesType(oid))
	d.follow(link{kind: linkMultirange, oid: oid})
	for _, v := range d.catalog.rows[key{kind: kindRange, oid: oid}] {
		d.visit(typeKey(v.row.(*rangeType).multirange))
	}
}
