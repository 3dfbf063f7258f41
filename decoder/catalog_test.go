package decoder

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

// randomStatements has T, U for tables, S for a schema, E, C, D for an enum, a composite and a domain, and N for a digit.
var randomStatements = strings.Split(`create table T (id int, cN E)
create table T (id int primary key, cN C, dN D[])
create table T (id int not null, cN U)
create table T (id int) partition by list (id)
create table T partition of U for values in (N)
create table T partition of U for values in (N) partition by list (id)
alter table T attach partition U for values in (N)
alter table T detach partition U
drop table T cascade
alter table T rename to tN
alter table T set schema S
alter table T add cN E default 'lN'
alter table T add cN D
alter table T add cN C
alter table T add cN varchar(1N) default 'x'
alter table T drop cN
alter table T rename cN to dN
alter table T alter cN type text
alter table T alter id type bigint
alter table T add primary key (id)
alter table T replica identity full
alter table T set unlogged
alter table T set logged
truncate T
insert into T (id) values (N)
insert into T (id) values (N)
insert into T (id, cN) values (N, 'lN')
update T set id = id
create schema S
alter schema S rename to sN
create type E as enum ('lN')
alter type E add value 'lN'
alter type E rename value 'lN' to 'mN'
alter type E rename to eN
alter type E set schema S
drop type E cascade
create type C as (fN E, g int)
alter type C add attribute fN D
alter type C drop attribute fN
create domain D as E
alter domain D rename to dN`, "\n")

func randomStatement(random *rand.Rand) string {
	digit := func() int { return random.IntN(3) }
	var text strings.Builder
	for _, c := range randomStatements[random.IntN(len(randomStatements))] {
		switch c {
		case 'T', 'U':
			fmt.Fprintf(&text, "s%d.t%d", digit()/2, digit())
		case 'E', 'C', 'D':
			fmt.Fprintf(&text, "s%d.%c%d", digit()/2, c-'A'+'a', digit()/2)
		case 'S':
			fmt.Fprint(&text, "s", digit())
		case 'N':
			fmt.Fprint(&text, digit())
		default:
			text.WriteRune(c)
		}
	}
	return text.String()
}

// playRandomDDL lets sessions take turns at statements, many of which the server refuses.
func playRandomDDL(t *testing.T, s *pgtest.Server, random *rand.Rand, steps int) {
	type session struct {
		run   func(...string) ([][][]string, error)
		depth int
	}
	var sessions [3]session
	for i := range sessions {
		conn := s.Connect(t, db)
		defer conn.Close(context.Background())
		sessions[i].run = querier(conn)
		must(sessions[i].run("set lock_timeout = 1", "commit", "begin"))
	}
	for range steps {
		switch session, die := &sessions[random.IntN(len(sessions))], random.IntN(40); {
		case die < 4:
			must(session.run("commit", "begin"))
			session.depth = 0
		case die == 4:
			must(session.run("rollback", "begin"))
			session.depth = 0
		case die == 5 && session.depth > 0:
			must(session.run("rollback to outer_one"))
		case die == 6:
			must(session.run("savepoint outer_one"))
			session.depth++
		default:
			if _, err := session.run("savepoint s", randomStatement(random), "release s"); err != nil {
				must(session.run("rollback to s", "release s"))
			}
		}
	}
	// Closing a connection does not wait for its transaction to end.
	for _, session := range sessions {
		must(session.run("rollback"))
	}
}

func definition(table *feed.Table) string {
	columns := slices.Clone(table.Columns)
	for i := range columns {
		columns[i].Fill = nil
	}
	return string(stored.EncodeTable(table.WithColumns(columns)))
}

func definitionBefore(e *feed.Event) string {
	switch e.Change.Action {
	case feed.ActionCreate:
		return ""
	case feed.ActionDrop:
		return definition(e.Table)
	}
	return definition(e.Change.Previous)
}

func (p *replay) definitions() map[pg.OID]string {
	_, all, err := p.Tables()
	check(p.tb, err)
	found := map[pg.OID]string{}
	for _, table := range all {
		found[table.OID] = definition(table)
	}
	return found
}

// The catalog that followed the WAL, and a reader that followed the events, must end where a new reading by SQL does.
func TestConcurrentDDL(t *testing.T) {
	pgtest.ForEachMajor(t, func(t *testing.T, major int) { testConcurrentDDL(t, major, uint64(major)) })
}

func testConcurrentDDL(t *testing.T, major int, seed uint64) {
	s, random := startServer(t, major), rand.New(rand.NewPCG(seed, 0))
	s.Exec(t, db, "create schema s0; create schema s1; create type s0.e0 as enum ('l0'); create table s0.t0 (id int, c0 s0.e0)")
	r := record(t, s)
	playRandomDDL(t, s, random, 1500)
	p := r.stop().replay(t)
	heard := p.definitions()
	check(t, p.decode(r.stream))

	// The server cannot print a missing value whose type is gone, and shapes do not show them.
	s.Exec(t, db, "select pg_drop_replication_slot('kept')", "update pg_attribute set atthasmissing = false, attmissingval = null where atthasmissing")
	fresh := record(t, s).replay(t).definitions()
	sorted := func(definitions map[pg.OID]string) []string {
		definitions = maps.Clone(definitions)
		// A table whose type was dropped under it must not stop the feed, but the server cannot read it either.
		maps.DeleteFunc(definitions, func(oid pg.OID, _ string) bool { return strings.Contains(fresh[oid], "???") })
		return slices.Sorted(maps.Values(definitions))
	}
	want := sorted(fresh)
	requireSame(t, sorted(p.definitions()), want)
	p.events(func(e *feed.Event) string {
		if e.Change != nil && heard[e.Table.OID] != definitionBefore(e) {
			t.Fatalf("%s takes the table for\n%s\nand readers last heard\n%s", describe(e), definitionBefore(e), heard[e.Table.OID])
		}
		switch {
		case e.Change != nil && e.Change.Action == feed.ActionDrop:
			delete(heard, e.Table.OID)
		case e.Change != nil:
			heard[e.Table.OID] = definition(e.Table)
		case e.Table != nil && heard[e.Table.OID] == "":
			t.Fatalf("the table is not known at %s", describe(e))
		}
		return ""
	})
	requireSame(t, sorted(heard), want)

	restored := r.replay(t)
	_, ends := r.boundaries()
	for i, at := 0, 0; i < len(ends); i++ {
		check(t, restored.decode(r.stream[at:ends[i]]))
		if at = ends[i]; random.IntN(len(ends)) < 25 {
			restored.restart()
		}
	}
	requireSame(t, restored.events(describe), p.events(describe))
}

func TestTypeChangesThatOverlapOtherTransactions(t *testing.T) {
	s := startServer(t, pgtest.Newest())
	s.Exec(t, db, "create type mood as enum ('sad'); create table a (m mood); create table b (m mood); create table log (n int)")
	r := record(t, s)
	slow, quick := querier(s.Connect(t, db)), querier(s.Connect(t, db))
	for _, overlap := range [][2]string{
		{"alter table a add n int; insert into log values (1)", "alter type mood add value 'glad'"},
		{"alter type mood add value 'calm'; insert into log values (2)", "drop table b"},
		{"insert into a values ('sad')", "alter type mood rename value 'sad' to 'blue'"},
	} {
		must(slow("begin", overlap[0]))
		must(quick(overlap[1]))
		must(slow("commit"))
	}
	p := r.stop().replay(t)
	check(t, p.decode(r.stream))
	requireSame(t, p.events(func(e *feed.Event) string {
		if e.Change == nil {
			return outline(e)
		}
		return fmt.Sprint(outline(e), " ", len(e.Table.Columns), e.Table.Columns[0].Labels, e.Change.Rewritten)
	}), []string{
		"alter a 1 [sad glad] false", "alter b 1 [sad glad] false",
		"alter a 2 [sad glad] false", `insert log {"n":1}`,
		"drop b 1 [sad glad] false",
		"alter a 2 [sad glad calm] false", `insert log {"n":2}`,
		"alter a 2 [blue glad calm] true",
		`insert a {"m":"sad","n":null}`, "alter a 2 [blue glad calm] true",
	})
}

func TestUnrelatedDDLCostsAnOpenTypeChangeLittle(t *testing.T) {
	const tables, rounds = 100, 50
	s := startServer(t, pgtest.Newest())
	s.Exec(t, db, "create type mood as enum ('sad'); create table log (n int); create table staging (n int)",
		fmt.Sprintf("do $$ begin for n in 1..%d loop execute format('create table t%%s (m mood)', n); end loop; end $$", tables))
	r := record(t, s)
	slow, quick := querier(s.Connect(t, db)), querier(s.Connect(t, db))
	must(slow("begin", "alter type mood add value 'glad'"))
	for range rounds {
		for _, ddl := range []string{"create temporary table scratch (m mood) on commit drop", "truncate staging"} {
			must(slow("insert into log values (1)"))
			must(quick(ddl))
		}
	}
	must(slow("commit"))
	r.stop()

	restoring := testing.AllocsPerRun(1, func() { r.replay(t) })
	decoding := testing.AllocsPerRun(1, func() { check(t, r.replay(t).decode(r.stream)) }) - restoring
	// Describing a table anew takes dozens.
	if each := decoding / (tables * rounds); each > 10 {
		t.Errorf("a round takes %.0f allocations for each table that uses the type", each)
	}
}

func TestTemporaryTablesLeaveLittleBehind(t *testing.T) {
	const rounds = 2000
	s := startServer(t, pgtest.Newest())
	r := record(t, s)
	query := querier(s.Connect(t, db))
	for range rounds {
		must(query("create temporary table scratch (id int, note text) on commit drop"))
	}
	p := r.stop().replay(t)
	check(t, p.decode(r.stream))
	size := 0
	for _, value := range must(p.Checkpoint()) {
		size += len(value)
	}
	// One row of pg_class takes more, and a round writes four.
	if each := size / rounds; each > 150 {
		t.Errorf("a table that is gone takes %d bytes of a checkpoint", each)
	}
}

// The rows of a new temporary table lie dormant, and must be there for whatever comes to need them.
func TestTemporaryTablesThatComeToMatter(t *testing.T) {
	pgtest.ForEachMajor(t, func(t *testing.T, major int) {
		s := startServer(t, major)
		s.Exec(t, db, "create table a (n int); create table b (n int)")
		r := record(t, s)
		query := querier(s.Connect(t, db))
		for _, statement := range []string{
			// Used by its own transaction, after a row and a change of its own.
			`begin; create temp table x (id int primary key, note text); insert into a values (1); alter table x add more int;
				alter table a add x x; insert into a values (2, '(1,one,2)'); commit`,
			// Used by a later one.
			"create temp table y (id int)",
			"alter table b add y y; insert into b values (3, '(3)')",
			// A rollback takes back what its subtransaction announced, though older rows woke after that.
			`begin; alter table b add m int; create temp table z (id int); savepoint s; insert into b (n) values (0);
				alter table a add lost int; rollback to s; insert into b (n) values (4); alter table a add z z;
				insert into a (n, z) values (5, '(5)'); commit`,
			// Made and dropped on either side of savepoints.
			`begin; create temp table v (id int); savepoint s; drop table v; create temp table v (other text); rollback to s;
				alter table b add v v; insert into b (n, v) values (6, '(6)'); commit`,
			"begin; savepoint s; create temp table w (id int); release s; drop table w; create temp table w (t text); commit",
			"alter table b drop v, drop y, add w w; insert into b (n, w) values (7, '(seven)')",
			// More rows than may lie dormant.
			loop(40, "execute format('create temp table many%s (id int primary key, t text)', i)") +
				"; alter table a drop x, drop z, add first many1, add last many40; insert into a values (8, '(1,a)', '(40,b)')",
		} {
			must(query(statement))
		}
		p := r.stop().replay(t)
		check(t, p.decode(r.stream))
		requireSame(t, p.events(outline), []string{
			`insert a {"n":1}`, "alter a", `insert a {"n":2,"x":"(1,one,2)"}`,
			"alter b", `insert b {"n":3,"y":"(3)"}`,
			"alter b", `insert b {"n":4,"y":null,"m":null}`, "alter a", `insert a {"n":5,"x":null,"z":"(5)"}`,
			"alter b", `insert b {"n":6,"y":null,"m":null,"v":"(6)"}`,
			"alter b", `insert b {"n":7,"m":null,"w":"(seven)"}`,
			"alter a", `insert a {"n":8,"first":"(1,a)","last":"(40,b)"}`,
		})
		if major == pgtest.Newest() {
			testRestarts(t, r, p.events(describe))
		}
	})
}
