package catalog

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// The types of the catalog columns that are read.
const (
	typeBool       = 16
	typeChar       = 18
	typeName       = 19
	typeInt2Vector = 22
	typeText       = 25
	typeFloat4     = 700
	typeInt2Array  = 1005
	typeAnyArray   = 2277
)

// extractor finds the columns that matter in one catalog's tuples, whose layout differs in each major.
type extractor struct {
	columns []SystemColumn
	layouts []heap.Layout
	wanted  []int
	offsets fixedOffsets
	values  [][]byte
	scratch []byte
}

const keptScratch = 4 << 10

func newExtractor(dialect *Dialect, k kind) (extractor, error) {
	table := &systemTables[k]
	e := extractor{columns: dialect.Columns[table.name], offsets: fixedOffsetsOf(k, dialect.Columns[table.name])}
	for _, name := range table.columns {
		i := slices.IndexFunc(e.columns, func(c SystemColumn) bool { return c.Name == name })
		if i < 0 {
			return e, fmt.Errorf("this server's %s has no column %s: walfeed needs an unmodified PostgreSQL", table.name, name)
		}
		e.wanted = append(e.wanted, i)
	}
	for _, column := range e.columns[:slices.Max(e.wanted)+1] {
		e.layouts = append(e.layouts, column.layout())
	}
	e.values = make([][]byte, len(e.layouts))
	return e, nil
}

// ignoredTuple stands in the lower layer for the row of an attribute that no shape ever has.
// They are most of what DDL writes: a table's six system attributes, and those of its indexes and its TOAST table.
var ignoredTuple = make([]byte, wal.LoggedHeader)

func isIgnored(logged []byte) bool { return bytes.Equal(logged, ignoredTuple) }

// worthKeeping returns a copy of a logged tuple that is new, or ignoredTuple.
func (c *Catalog) worthKeeping(k kind, logged []byte, by Writer) []byte {
	if k == kindAttribute && c.isNeedless(logged, by) {
		return ignoredTuple
	}
	return slices.Clone(logged)
}

func (c *Catalog) isNeedless(attribute []byte, by Writer) bool {
	offsets := &c.extractor[kindAttribute].offsets
	relation, number := pg.OID(peek(attribute, offsets.owner)), int16(peek(attribute, offsets.number))
	if relation == 0 || number <= 0 {
		return number < 0
	}
	// A relation's own row is written before those of its attributes.
	if row := c.Find(by.Top).dormantRelation(relation); row != nil {
		relkind := byte(peek(row.logged, c.extractor[kindClass].offsets.relkind))
		return relkind == relkindToast || neverHasRows(relkind)
	}
	versions := c.rows[classKey(relation)]
	return len(versions) == 0 || versions[len(versions)-1].row.(*class).relkind == relkindToast
}

// extract turns a logged tuple into a version, without xids. It returns nil for a row that does not matter.
func (c *Catalog) extract(k kind, logged []byte) (*version, error) {
	e := &c.extractor[k]
	if _, err := heap.SplitLogged(logged, e.layouts, e.values); err != nil {
		return nil, err
	}
	encoded := e.scratch[:0]
	for _, i := range e.wanted {
		value, err := c.fieldOf(&e.columns[i], e.values[i])
		if err != nil {
			return nil, err
		}
		encoded = wire.AppendBytes(encoded, value)
	}
	e.scratch = encoded
	if len(encoded) > keptScratch {
		e.scratch = nil
	}
	if row := parseRow(k, encoded); row != nil {
		return &version{encoded: bytes.Clone(encoded), row: row}, nil
	}
	return nil, nil
}

func (c *Catalog) fieldOf(column *SystemColumn, stored []byte) ([]byte, error) {
	switch {
	case stored == nil:
		return nil, nil
	case column.Type == typeName:
		name, _, _ := bytes.Cut(stored, []byte{0})
		if jsontext.IsPlainASCII(name) {
			return name, nil
		}
		return c.UTF8(name), nil
	case column.Length != heap.Varlena:
		return stored, nil
	case column.Type == typeText:
		// Only a function's symbol is read, and a text too long to be stored plainly is a function's body.
		symbol, _ := heap.Uncompressed(stored)
		return symbol, nil
	case column.Type == typeInt2Array:
		// Likewise, a list too long to be stored plainly is not the one column of a NOT NULL.
		columns, _ := heap.Uncompressed(stored)
		return columns, nil
	}
	payload, err := c.detoaster.Inline(stored)
	if column.Type == typeAnyArray {
		payload = append([]byte{missingStored}, payload...)
	}
	return payload, err
}

// UTF8 converts a name. One that has no form in UTF-8 must not stop the feed, so its odd bytes are spelled out.
func (c *Catalog) UTF8(name []byte) []byte { return c.printer.NameInUTF8(name) }
