package workload

import (
	"fmt"
	"slices"
	"strings"
)

// A columnType gives an expression for a value, in which @ stands for a random positive integer.
type columnType struct{ name, value string }

var columnTypes = []columnType{
	{"integer", "@ - 500000"},
	{"bigint", "@ * 9000000000000"},
	{"smallint", "@ % 30000"},
	{"boolean", "@ % 2 = 0"},
	{"double precision", "@ / 7.0::float8"},
	{"numeric", "@ / 64.0"},
	{"amount", "@ / 8.0"},
	{"text", `'line "' || @ || E'"\n\\ é'`},
	{"bytea", "sha256(int8send(@))"},
	{"uuid", "md5(@::text)::uuid"},
	{"date", "date '2000-01-01' + (@ % 20000)::int"},
	{"timestamp with time zone", "timestamptz '2020-01-01 00:00Z' + @ * interval '97.0003 s'"},
	{"jsonb", "jsonb_build_object('n', @, 'list', jsonb_build_array(md5(@::text), null, 1.50))"},
	{"integer[]", "array[@, null, 3]"},
	{"mood", "enum_first(null::mood)"},
	{"mood[]", "array[enum_first(null::mood), null]"},
	{"pair", `jsonb_populate_record(null::pair, jsonb_build_object('n', @, 'note', 'a, (b)'))`},
}

// largeTexts are stored compressed in the row, compressed out of line, and plain out of line.
var largeTexts = []string{
	"repeat(md5(@::text), 200)",
	"(select string_agg(repeat(md5((@ + g)::text), 5), '') from generate_series(1, 150) g)",
	"(select string_agg(md5((@ + g)::text), '') from generate_series(1, 150) g)",
}

// value returns an expression that differs from row to row.
func (w *Workload) value(typeName string) string {
	expression := typeNamed(typeName).value
	switch n := w.random.IntN(10); {
	case n == 0:
		return "null::" + typeName
	case n < 4 && typeName == "text":
		expression = pick(w, largeTexts)
	}
	return "(" + strings.ReplaceAll(expression, "@", fmt.Sprintf("((abs(id)::bigint * 7919 + %d) %% 1000000)", w.random.IntN(1e6))) +
		")::" + typeName
}

func (w *Workload) createTable(name string) string {
	columns := "id bigint primary key, " + w.name("c") + " text"
	for range w.random.IntN(7) {
		columns += ", " + w.name("c") + " " + pick(w, columnTypes).name
	}
	return "create table " + name + " (" + columns + ")"
}

func (t turn) createOrDrop() string {
	if t.tables > 2+t.random.IntN(4) {
		return "drop table " + t.table.Name
	}
	return t.createTable(t.name("t"))
}

func (t turn) addColumn() string {
	c := pick(t.Workload, columnTypes)
	constant := strings.ReplaceAll(c.value, "@", fmt.Sprintf("%d::bigint", t.random.IntN(1e6)))
	return when(len(t.table.Columns) < 12, fmt.Sprintf("alter table %s add %s %s%s",
		t.table.Name, t.name("c"), c.name, when(t.random.IntN(2) == 0 && c.name != "pair", " default ("+constant+")")))
}

func (t turn) alterColumn() string {
	if len(t.table.Columns) == 0 {
		return ""
	}
	c, to := pick(t.Workload, t.table.Columns), pick(t.Workload, columnTypes).name
	return "alter table " + t.table.Name + pick(t.Workload, []string{
		" drop " + c.Name,
		" rename " + c.Name + " to " + t.name("c"),
		fmt.Sprintf(" alter %s drop default, alter %[1]s type %s using %s",
			c.Name, to, strings.ReplaceAll(typeNamed(to).value, "@", "(abs(id) % 1000000)")),
	})
}

func typeNamed(name string) columnType {
	return columnTypes[slices.IndexFunc(columnTypes, func(t columnType) bool { return t.name == name })]
}

func (t turn) alterTable() string {
	return "alter table " + t.table.Name + pick(t.Workload, []string{
		" rename to " + t.name("t"), " replica identity full", " replica identity default",
	})
}

// alterType runs only while nothing else is open. Altering a type locks no table, and for a row written meanwhile
// pgoutput prints whichever version of the type it has cached.
func (t turn) alterType() string {
	quiet := len(t.prepared) == 0 && !slices.ContainsFunc(t.sessions, (*session).inTransaction)
	if !quiet {
		return when(!t.inTransaction(), "alter type mood add value "+quote(t.name("label ")))
	}
	return pick(t.Workload, []string{
		"alter type pair add attribute " + t.name("f") + " bool",
		fmt.Sprintf(`do $$ begin execute format('alter type mood rename value %%L to %%L', enum_first(null::mood), %s); end $$`,
			quote(t.name("label "))),
	})
}

func (t turn) rewrite() string {
	return when(!t.inTransaction(), "vacuum full "+pick(t.Workload, []string{
		t.table.Name, t.table.Name, "pg_class", "pg_attribute", "pg_type", "pg_index", "pg_enum", "pg_namespace",
	}))
}
