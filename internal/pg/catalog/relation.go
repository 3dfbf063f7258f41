package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/walfeed/walfeed/internal/base/intmap"
	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// Role is what a relation's rows mean to decoding.
type Role uint8

// The roles.
const (
	// RoleNone is that of catalogs, materialized views and the like.
	RoleNone Role = iota
	RoleTable
	RoleToast
	// RoleTransient is that of the heap into which a table is being rewritten.
	RoleTransient
)

// Verdict is a filter's decision on a table.
type Verdict uint8

// The verdicts.
const (
	Undecided Verdict = iota
	Followed
	LeftOut
)

// Relation is all that is needed to decode the rows of one relation at one moment.
type Relation struct {
	OID  pg.OID
	Role Role
	// Rewrites is the table that a RoleTransient heap will replace.
	Rewrites pg.OID

	// The rest is set for RoleTable. Layouts has every attribute, and Columns those of the shape.
	Table   *feed.Table
	Shape   *stored.Shape
	Layouts []heap.Layout
	Columns []Column
	// Verdict is for the user of the relation to keep its filter's decision in.
	Verdict Verdict

	file     fileKey
	rowCodec *pgtext.RowCodec
}

// RowCodec returns the codec of a table's tuples. It is made on first use, since most of a large catalog is seldom written.
func (r *Relation) RowCodec() *pgtext.RowCodec {
	if r.rowCodec == nil {
		r.compile()
	}
	return r.rowCodec
}

func (r *Relation) compile() {
	attributes := make([]pgtext.Attribute, len(r.Layouts))
	for i, layout := range r.Layouts {
		attributes[i].Layout = layout
	}
	for _, column := range r.Columns {
		a := &attributes[column.Index]
		a.Codec, a.Key, a.Missing = column.Codec, column.Key, column.Missing
	}
	r.rowCodec = pgtext.CompileRow(attributes)
}

// Column says how to print one column.
type Column struct {
	// Index is its place among the attributes.
	Index int
	// Key is its name in JSON, after a comma and before a colon.
	Key     []byte
	Type    *pgtext.Type
	Codec   *pgtext.Codec
	Varlena bool
	// InKey says that it is part of the key that updates and deletes log.
	InKey bool
	// HasDefault says that it has a default, or is an identity column.
	HasDefault bool
	// Missing is its value, as JSON, in rows that are older than the column.
	Missing []byte
}

type relationCache struct {
	byFile intmap.Map[fileKey, *Relation]
	byOID  map[pg.OID]*Relation
}

func (c *relationCache) put(r *Relation) {
	if c.byOID == nil {
		c.byOID = map[pg.OID]*Relation{}
	}
	c.byFile.Set(r.file, r)
	c.byOID[r.OID] = r
}

func (c *relationCache) forget(oid pg.OID) {
	if r := c.byOID[oid]; r != nil {
		c.byFile.Delete(r.file)
		delete(c.byOID, oid)
	}
}

// expire makes every entry be resolved again, but keeps it to compare with.
func (c *relationCache) expire() { c.byFile = intmap.Map[fileKey, *Relation]{} }

func (c *relationCache) expireOne(oid pg.OID) {
	if r := c.byOID[oid]; r != nil {
		c.byFile.Delete(r.file)
	}
}

// ErrUnknownFile says that no relation that a transaction sees has the file.
var ErrUnknownFile = errors.New("no known table has this file")

// systemRelation stands for any that initdb made.
var systemRelation = &Relation{Role: RoleNone}

// ByFile returns the relation with a file, as a transaction with the given changes, or nil for none, sees it now.
func (c *Catalog) ByFile(file *wal.File, t *Txn) (*Relation, error) {
	k := c.fileKey(file)
	r := c.committed.byFile.Get(k)
	if r != nil && t == nil {
		return r, nil
	}
	l := link{linkFile, k.tablespace(), k.number()}
	if c.links.first(l) == nil {
		return nil, ErrUnknownFile
	}
	// Catalogs change in the middle of DDL. When a transaction settles decides the order of its schema
	// events, so that must not depend on what is cached.
	if r == nil {
		for v := range c.links.all(l) {
			if v.row.key().oid < pg.FirstUserOID {
				return systemRelation, nil
			}
		}
	}
	var top pg.XID
	if t != nil {
		t.settle()
		if r != nil && !t.affected.has(r.OID) {
			return r, nil
		}
		r = t.own.byFile.Get(k)
		if r != nil {
			return r, nil
		}
		top = t.top
	}
	v := c.view(top)
	classes := linked[*class](v, l)
	v.release()
	if len(classes) != 1 {
		return nil, ErrUnknownFile
	}
	return c.ByOID(classes[0].oid, t)
}

// ByOID is ByFile for a relation's OID.
func (c *Catalog) ByOID(oid pg.OID, t *Txn) (*Relation, error) {
	cache, top := &c.committed, pg.XID(0)
	if t != nil {
		if t.settle(); t.affected.has(oid) {
			cache, top = &t.own, t.top
		}
	}
	known := cache.byOID[oid]
	if known != nil && cache.byFile.Get(known.file) == known {
		return known, nil
	}
	v := c.view(top)
	defer v.release()
	r, err := v.relation(oid)
	if err != nil {
		return nil, fmt.Errorf("the relation with OID %d cannot be resolved: %w", oid, err)
	}
	if r.Role == RoleTable {
		if definition := stored.EncodeTable(r.Table); known != nil && known.Shape != nil && bytes.Equal(known.Shape.Definition, definition) {
			r.Shape = known.Shape
		} else {
			c.nextShape++
			r.Shape = &stored.Shape{ID: c.nextShape, Definition: definition}
		}
	}
	cache.put(r)
	return r, nil
}

// Tables returns the committed user tables, in order of schema and name.
func (c *Catalog) Tables() ([]*Relation, error) {
	v := c.view(0)
	defer v.release()
	var tables []*Relation
	for k := range maps.Keys(c.rows) {
		if k.kind != kindClass || !get[*class](v, k).isUserTable() {
			continue
		}
		r, err := c.ByOID(k.oid, nil)
		if err != nil {
			return nil, err
		}
		tables = append(tables, r)
	}
	slices.SortFunc(tables, func(a, b *Relation) int {
		return cmp.Or(cmp.Compare(a.Table.Schema, b.Table.Schema), cmp.Compare(a.Table.Name, b.Table.Name))
	})
	return tables, nil
}

func (v *view) relation(oid pg.OID) (*Relation, error) {
	c := get[*class](v, classKey(oid))
	if c == nil {
		return nil, missingRow(classKey(oid))
	}
	r := &Relation{OID: oid, file: fileKeyOf(c.tablespace, c.file)}
	switch {
	case c.isUserTable():
		r.Role = RoleTable
		return r, v.plan(r, c)
	case c.rewrites != 0 && c.relkind == relkindTable:
		r.Role, r.Rewrites = RoleTransient, c.rewrites
	case c.rewrites == 0 && c.relkind == relkindToast && oid >= pg.FirstUserOID:
		r.Role = RoleToast
	}
	return r, nil
}

func (v *view) plan(r *Relation, c *class) error {
	s := &resolver{view: v}
	r.Table = s.table(c)
	attributes := s.attributes(c.oid)
	r.Columns = slices.Grow(r.Columns, len(attributes))
	for i, a := range attributes {
		r.Layouts = append(r.Layouts, a.layout)
		if !a.inRows() {
			continue
		}
		column := Column{Index: i, Varlena: a.layout.Len == heap.Varlena}
		column.HasDefault = a.hasDefault || a.identity != 0
		column.InKey = r.Table.Identity == feed.IdentityKey && slices.Contains(r.Table.Key, a.name)
		column.Key = append(jsontext.AppendString([]byte{','}, []byte(a.name)), ':')
		printing := s.printingOf(a.typ)
		column.Type, column.Codec, column.Missing = printing.typ, printing.codec, s.missing(a)
		r.Columns = append(r.Columns, column)
	}
	return s.err
}

// printing is how the values of a type are printed.
type printing struct {
	typ   *pgtext.Type
	codec *pgtext.Codec
}

// firstInitdbOID is above the objects that are compiled into the server, which never change.
const firstInitdbOID = 10000

// printingOf gives every column of a built-in type the same one.
func (s *resolver) printingOf(oid pg.OID) printing {
	p, known := s.builtIn[oid]
	if known {
		return p
	}
	p.typ = s.printable(oid)
	p.codec = pgtext.Compile(p.typ)
	if oid < firstInitdbOID && s.err == nil && !s.orphaned {
		s.builtIn[oid] = p
	}
	return p
}

func (a *attribute) inRows() bool { return !a.dropped && a.generated != generatedVirtual }

func missingRow(k key) error {
	return fmt.Errorf("%s lacks the row (%d, %d)", systemTables[k.kind].name, k.oid, k.number)
}
