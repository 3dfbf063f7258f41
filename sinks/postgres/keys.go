package postgres

import (
	"slices"
	"strconv"

	"github.com/walfeed/walfeed/sinks"
)

// standInPrefix names the UNIQUE constraint that the sink adds for a key that cannot be the table's primary key.
const standInPrefix = "walfeed_key_"

// key returns the target's numbers for the columns of a shape's key.
func (r *tableRecord) key(shape *sinks.Table) []int {
	var numbers []int
	for _, place := range keyColumns(shape) {
		numbers = append(numbers, r.Columns[shape.Columns[place].Number])
	}
	return numbers
}

func (r *relation) hasKey(key []int) bool {
	return slices.ContainsFunc(r.Indexes, func(i index) bool { return sameSet(i.Key, key) })
}

func (m *migration) addKey(rel *relation, key []int) {
	if len(key) == 0 || rel.hasKey(key) || slices.ContainsFunc(key, func(n int) bool { return rel.numbered(n) == nil }) {
		return
	}
	kind := "PRIMARY KEY"
	// A key can hold nulls under a NOT NULL that is NOT VALID.
	if len(rel.Indexes) > 0 && rel.Indexes[0].Primary || slices.ContainsFunc(key, func(n int) bool { return !rel.numbered(n).NotNull }) {
		kind = "CONSTRAINT " + standInPrefix + oidText(rel.OID) + " UNIQUE"
	}
	m.exec("ALTER TABLE %s ADD %s (%s)", qualified(rel.name), kind, joinMapped(key, func(n int) string { return quote(rel.numbered(n).Name) }))
}

// dropKey drops the primary key if it has exactly these columns, from the root if a partition inherits it.
func (m *migration) dropKey(rel *relation, key []int) {
	numbers := "{" + joinMapped(key, strconv.Itoa) + "}"
	m.execEach(`WITH RECURSIVE up AS (
			SELECT * FROM pg_constraint WHERE conrelid = $1 AND contype = 'p' AND conkey @> $2::int2[] AND conkey <@ $2::int2[]
			UNION ALL SELECT parent.* FROM pg_constraint parent JOIN up ON parent.oid = up.conparentid)
		SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM up WHERE conparentid = 0`,
		oidText(rel.OID), numbers)
}

// dropStandIn drops what addKey made for an earlier key. The source may have dropped that key's index, which the feed does not say.
func (m *migration) dropStandIn(rel *relation) {
	m.execEach(`SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
		WHERE conrelid = $1 AND contype = 'u' AND starts_with(conname, $2)`, oidText(rel.OID), standInPrefix)
}
