package postgres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/walfeed/walfeed/sinks"
)

// The feed has neither partition keys nor bounds. Where the target has the partitioned table, its
// partitions are written directly. Where it has not, each partition is a table of its own, and a
// view under the partitioned table's name unites them.
const viewComment = "The partitions of the source's table of this name. Kept by walfeed."

// followPartitioning follows detached partitions and renamed ancestors, and refuses a table that
// readers of the target's partitioned table would miss.
func (m *migration) followPartitioning(before, after *sinks.Table, rel *relation) *relation {
	was, want := before.Ancestors, after.Ancestors
	if len(want) == 0 && len(was) == 0 {
		return rel
	}
	if len(want) < len(was) && len(want) < len(rel.Ancestors) {
		chain := append([]sinks.Name{rel.name}, rel.Ancestors...)
		m.exec("ALTER TABLE %s DETACH PARTITION %s", qualified(chain[len(want)+1]), qualified(chain[len(want)]))
		rel = m.describe(rel.name)
	}
	for level, name := range want {
		if slices.Contains(rel.Ancestors, name) {
			continue
		}
		switch kind := m.kindOf(name); {
		case kind == relkindPartitioned:
			m.reject("%s is a partition of %s in the source, and the feed lacks its bounds: create or attach it as that partition in the target",
				label(tableName(after)), label(name))
		case kind == "" && level < len(rel.Ancestors) && level < len(was) && was[level] == rel.Ancestors[level]:
			m.rename("TABLE", was[level], name)
			rel.Ancestors[level] = name
		}
	}
	return rel
}

func (m *migration) kindOf(name sinks.Name) string {
	kinds := m.texts(`SELECT relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND c.relname = $2`, name.Schema, name.Table)
	return append(kinds, "")[0]
}

func (r *relation) isOurView() bool { return r.Kind == relkindView && r.Comment == viewComment }

// detachViews makes the views over a partition read nothing until the commit, so that they stand in
// the way of no DDL, and yet keep their grants and dependents.
func (m *migration) detachViews(shape *sinks.Table) {
	for _, name := range shape.Ancestors {
		if m.staleViews[name] {
			continue
		}
		m.staleViews[name] = true
		if view := m.describe(name); view.isOurView() {
			m.exec("CREATE OR REPLACE VIEW %s AS SELECT %s WHERE false", qualified(name),
				joinMapped(view.Columns, func(a *attribute) string { return "NULL::" + a.Type + " AS " + quote(a.Name) }))
		}
	}
}

func (m *migration) dropView(name sinks.Name) {
	if m.kindOf(name) == relkindView && m.describe(name).isOurView() {
		m.exec("DROP VIEW %s", qualified(name))
	}
}

func (m *migration) defineViews() {
	for name := range m.staleViews {
		if view := m.describe(name); view.Kind == "" || view.isOurView() {
			m.defineView(view)
		}
	}
	clear(m.staleViews)
}

func (m *migration) defineView(view *relation) {
	var partitions []*tableRecord
	for _, record := range m.tables {
		if slices.Contains(record.Shape.Ancestors, view.name) {
			partitions = append(partitions, record)
		}
	}
	slices.SortFunc(partitions, func(a, b *tableRecord) int { return cmp.Compare(a.Shape.OID, b.Shape.OID) })
	// Partitions differ for a while when some were copied after DDL that the feed has yet to reach.
	columns := m.query(`SELECT attname, format_type(atttypid, atttypmod)
		FROM unnest($1::regclass[]) WITH ORDINALITY p(oid, place) JOIN pg_attribute ON attrelid = p.oid
		WHERE attnum > 0 AND NOT attisdropped
		GROUP BY 1, 2 HAVING count(*) = cardinality($1::regclass[]) ORDER BY min(ARRAY[place, attnum])`,
		"{"+joinMapped(partitions, func(r *tableRecord) string { return quoteElement(qualified(r.Name)) })+"}")
	extends := len(partitions) > 0 && len(view.Columns) <= len(columns) &&
		slices.EqualFunc(view.Columns, columns[:len(view.Columns)], func(a *attribute, column [][]byte) bool {
			return a.Name == string(column[0]) && a.Type == string(column[1])
		})
	if view.Kind != "" && !extends {
		m.exec("DROP VIEW %s", qualified(view.name))
	}
	if len(partitions) == 0 {
		return
	}
	list := joinMapped(columns, func(column [][]byte) string { return quote(string(column[0])) })
	selects := make([]string, len(partitions))
	for i, record := range partitions {
		selects[i] = "SELECT " + list + " FROM ONLY " + qualified(record.Name)
	}
	m.ensureSchema(view.name.Schema)
	m.exec("CREATE OR REPLACE VIEW %s AS %s", qualified(view.name), strings.Join(selects, " UNION ALL "))
	m.exec("COMMENT ON VIEW %s IS %s", qualified(view.name), literal(viewComment))
}

// droppedBySibling reports whether another partition's newer shape is why a partition lacks a column.
func (r *registry) droppedBySibling(shape *sinks.Table, column string) bool {
	for _, other := range r.tables {
		if a, b := shape.Ancestors, other.Shape.Ancestors; len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] &&
			!slices.ContainsFunc(other.Shape.Columns, func(c sinks.Column) bool { return c.Name == column }) {
			return true
		}
	}
	return false
}
