package catalog

import (
	"math"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/heap"
)

// kind is one of the system catalogs that decoding depends on. The numbers are stored.
type kind uint16

const (
	kindClass kind = iota
	kindAttribute
	kindType
	kindEnum
	kindRange
	kindNamespace
	kindIndex
	kindInherits
	kindProc
	kindConstraint
	kinds
)

// systemTable says which columns of a catalog matter, and how they make a row.
type systemTable struct {
	oid     pg.OID
	name    string
	columns []string
	// parse takes the columns in that order. It returns nil for a row that does not matter.
	parse func(f *fields) row
}

var systemTables = [kinds]systemTable{
	kindClass: {1259, "pg_class", []string{
		"oid", "relname", "relnamespace", "reltype", "relfilenode", "reltablespace",
		"relpersistence", "relkind", "relnatts", "relreplident", "relispartition", "relrewrite",
	}, parseClass},
	kindAttribute: {1249, "pg_attribute", []string{
		"attrelid", "attnum", "attname", "atttypid", "atttypmod", "attlen", "attalign",
		"attnotnull", "atthasdef", "attidentity", "attgenerated", "attisdropped", "attmissingval",
	}, parseAttribute},
	kindType: {1247, "pg_type", []string{
		"oid", "typname", "typnamespace", "typlen", "typalign", "typtype", "typdelim",
		"typrelid", "typelem", "typoutput", "typmodout", "typbasetype", "typtypmod",
	}, parseType},
	kindEnum: {3501, "pg_enum", []string{"oid", "enumtypid", "enumsortorder", "enumlabel"}, func(f *fields) row {
		return &label{oid: f.oid(), enum: f.oid(), order: math.Float32frombits(uint32(f.oid())), text: f.text()}
	}},
	kindRange: {3541, "pg_range", []string{"rngtypid", "rngsubtype", "rngmultitypid"}, func(f *fields) row {
		return &rangeType{oid: f.oid(), subtype: f.oid(), multirange: f.oid()}
	}},
	kindNamespace: {2615, "pg_namespace", []string{"oid", "nspname"}, func(f *fields) row {
		return &namespace{oid: f.oid(), name: f.text()}
	}},
	kindIndex: {2610, "pg_index", []string{
		"indexrelid", "indrelid", "indisprimary", "indisreplident", "indimmediate", "indisvalid", "indnkeyatts", "indkey",
	}, parseIndex},
	kindInherits:   {2611, "pg_inherits", []string{"inhrelid", "inhparent", "inhseqno"}, parseInherits},
	kindProc:       {1255, "pg_proc", []string{"oid", "prorettype", "prosrc"}, parseProc},
	kindConstraint: {2606, "pg_constraint", []string{"contype", "convalidated", "conrelid", "conkey"}, parseConstraint},
}

// fields is a cursor over the columns of a catalog row: each is a length and the value as it is stored,
// with names in UTF-8, and is empty for NULL. Rows from SQL, the WAL and a checkpoint all take this form.
type fields struct{ in wire.Reader }

func parseRow(k kind, encoded []byte) row {
	return systemTables[k].parse(&fields{wire.NewReader(encoded)})
}

func (f *fields) fixed() uint32 {
	var value uint32
	for i, b := range f.in.Bytes() {
		value |= uint32(b) << (8 * i)
	}
	return value
}

func (f *fields) oid() pg.OID  { return pg.OID(f.fixed()) }
func (f *fields) int32() int32 { return int32(f.fixed()) }
func (f *fields) int16() int16 { return int16(f.fixed()) }
func (f *fields) char() byte   { return byte(f.fixed()) }
func (f *fields) bool() bool   { return f.fixed() != 0 }
func (f *fields) text() string { return string(f.in.Bytes()) }

func (f *fields) layout() heap.Layout {
	return heap.Layout{Len: f.int16(), Align: heap.AlignOf(f.char())}
}

// key is a row's natural key. It has no padding, so a map hashes it in one step.
type key struct {
	kind   kind
	number int16
	oid    pg.OID
}

// row is the part of a catalog row that matters.
type row interface {
	key() key
	// subject is the key of the table, type or schema that changes when the row does.
	subject() key
	// links has a zero link where there is none.
	links() [3]link
}

func classKey(oid pg.OID) key { return key{kind: kindClass, oid: oid} }
func typeKey(oid pg.OID) key  { return key{kind: kindType, oid: oid} }

type class struct {
	oid                  pg.OID
	name                 string
	namespace, rowType   pg.OID
	file, tablespace     pg.OID
	persistence, relkind byte
	attributes           int16
	replicaIdentity      byte
	isPartition          bool
	// rewrites is the relation that this transient heap will replace.
	rewrites pg.OID
}

const (
	relkindTable            = 'r'
	relkindToast            = 't'
	relkindPartitioned      = 'p'
	relkindIndex            = 'i'
	relkindPartitionedIndex = 'I'
	relkindSequence         = 'S'

	permanent = 'p'
	temporary = 't'
)

func parseClass(f *fields) row {
	c := &class{
		oid: f.oid(), name: f.text(), namespace: f.oid(), rowType: f.oid(), file: f.oid(), tablespace: f.oid(),
		persistence: f.char(), relkind: f.char(), attributes: f.int16(), replicaIdentity: f.char(), isPartition: f.bool(), rewrites: f.oid(),
	}
	if neverHasRows(c.relkind) || c.relkind == relkindToast && c.persistence == temporary {
		return nil
	}
	return c
}

// neverHasRows reports whether a relation is of a kind that has neither heap records nor a row type.
func neverHasRows(relkind byte) bool {
	return relkind == relkindIndex || relkind == relkindPartitionedIndex || relkind == relkindSequence
}

func (c *class) key() key     { return classKey(c.oid) }
func (c *class) subject() key { return c.key() }
func (c *class) links() [3]link {
	// A temporary table's file is never in the WAL, and may have the number of another table's.
	if c.file == 0 || c.persistence == temporary {
		return [3]link{memberOf(c.namespace, c.oid)}
	}
	return [3]link{memberOf(c.namespace, c.oid), {linkFile, c.tablespace, c.file}}
}

// isUserTable reports whether the relation's rows belong in a feed.
func (c *class) isUserTable() bool {
	if c == nil || c.oid < pg.FirstUserOID {
		return false
	}
	return c.relkind == relkindTable && c.persistence == permanent && c.rewrites == 0
}

type attribute struct {
	relation            pg.OID
	number              int16
	name                string
	typ                 pg.OID
	modifier            int32
	layout              heap.Layout
	notNull, hasDefault bool
	identity, generated byte
	dropped             bool
	missing             missingValue
}

const generatedVirtual = 'v'

func parseAttribute(f *fields) row {
	relation, number := f.oid(), f.int16()
	if number <= 0 {
		return nil
	}
	return &attribute{
		relation: relation, number: number, name: f.text(), typ: f.oid(), modifier: f.int32(), layout: f.layout(),
		notNull: f.bool(), hasDefault: f.bool(), identity: f.char(), generated: f.char(), dropped: f.bool(), missing: missingValue(f.text()),
	}
}

func (a *attribute) key() key       { return key{kindAttribute, a.number, a.relation} }
func (a *attribute) subject() key   { return classKey(a.relation) }
func (a *attribute) links() [3]link { return [3]link{usesType(a.typ)} }

type typeRow struct {
	oid                    pg.OID
	name                   string
	namespace              pg.OID
	layout                 heap.Layout
	typtype, delimiter     byte
	relation, element      pg.OID
	output, modifierOutput pg.OID
	base                   pg.OID
	baseModifier           int32
}

const (
	typtypeComposite  = 'c'
	typtypeDomain     = 'd'
	typtypeEnum       = 'e'
	typtypeRange      = 'r'
	typtypeMultirange = 'm'

	procArrayOut = 751
)

func parseType(f *fields) row {
	return &typeRow{
		oid: f.oid(), name: f.text(), namespace: f.oid(), layout: f.layout(), typtype: f.char(), delimiter: f.char(),
		relation: f.oid(), element: f.oid(), output: f.oid(), modifierOutput: f.oid(), base: f.oid(), baseModifier: f.int32(),
	}
}

func (t *typeRow) key() key     { return typeKey(t.oid) }
func (t *typeRow) subject() key { return t.key() }
func (t *typeRow) links() [3]link {
	return [3]link{usesType(t.element), usesType(t.base), memberOf(t.namespace, t.oid)}
}

// isArray is false for types such as name and int2vector, which only allow subscripts.
func (t *typeRow) isArray() bool {
	return t.element != 0 && t.output == procArrayOut && t.typtype != typtypeDomain
}

type label struct {
	oid, enum pg.OID
	order     float32
	text      string
}

func (l *label) key() key       { return key{kind: kindEnum, oid: l.oid} }
func (l *label) subject() key   { return typeKey(l.enum) }
func (l *label) links() [3]link { return [3]link{{kind: linkLabel, oid: l.enum}} }

type rangeType struct{ oid, subtype, multirange pg.OID }

func (r *rangeType) key() key     { return key{kind: kindRange, oid: r.oid} }
func (r *rangeType) subject() key { return typeKey(r.oid) }
func (r *rangeType) links() [3]link {
	return [3]link{usesType(r.subtype), {kind: linkMultirange, oid: r.multirange}}
}

type namespace struct {
	oid  pg.OID
	name string
}

func (n *namespace) key() key       { return key{kind: kindNamespace, oid: n.oid} }
func (n *namespace) subject() key   { return n.key() }
func (n *namespace) links() [3]link { return [3]link{} }

// index is a primary key or a replica identity.
type index struct {
	oid, table                          pg.OID
	primary, identity, immediate, valid bool
	columns                             []int16
}

// vectorHeader is the size of what stands before the elements of an int2vector, or of a plain int2[].
const vectorHeader = 20

func parseIndex(f *fields) row {
	i := &index{oid: f.oid(), table: f.oid(), primary: f.bool(), identity: f.bool(), immediate: f.bool(), valid: f.bool()}
	if !i.primary && !i.identity {
		return nil
	}
	count, vector := f.int16(), wire.NewReader(f.in.Bytes())
	vector.Take(vectorHeader)
	for range count {
		i.columns = append(i.columns, int16(vector.U16()))
	}
	return i
}

func (i *index) key() key       { return key{kind: kindIndex, oid: i.oid} }
func (i *index) subject() key   { return classKey(i.table) }
func (i *index) links() [3]link { return [3]link{{kind: linkIndex, oid: i.table}} }

// unproven is a NOT NULL that was added NOT VALID, as PostgreSQL 18 allows, so older rows may still hold nulls.
type unproven struct {
	table  pg.OID
	column int16
}

const contypeNotNull = 'n'

func parseConstraint(f *fields) row {
	if f.char() != contypeNotNull || f.bool() {
		return nil
	}
	table, columns := f.oid(), wire.NewReader(f.in.Bytes())
	columns.Take(vectorHeader)
	return &unproven{table: table, column: int16(columns.U16())}
}

func (u *unproven) key() key       { return key{kindConstraint, u.column, u.table} }
func (u *unproven) subject() key   { return classKey(u.table) }
func (u *unproven) links() [3]link { return [3]link{} }

// inherits names a relation's first parent, which for a partition is the only one.
type inherits struct{ child, parent pg.OID }

func parseInherits(f *fields) row {
	if i := (&inherits{child: f.oid(), parent: f.oid()}); f.int32() == 1 {
		return i
	}
	return nil
}

func (i *inherits) key() key       { return key{kind: kindInherits, oid: i.child} }
func (i *inherits) subject() key   { return classKey(i.child) }
func (i *inherits) links() [3]link { return [3]link{{kind: linkChild, oid: i.parent}} }

// proc is a function that could be a type's output function.
type proc struct {
	oid    pg.OID
	symbol string
}

const typeCString = 2275

func parseProc(f *fields) row {
	if oid := f.oid(); f.oid() == typeCString {
		return &proc{oid, f.text()}
	}
	return nil
}

func (p *proc) key() key       { return key{kind: kindProc, oid: p.oid} }
func (p *proc) subject() key   { return p.key() }
func (p *proc) links() [3]link { return [3]link{} }
