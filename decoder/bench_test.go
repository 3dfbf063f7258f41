package decoder

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

// discard is a store that keeps nothing, and so allocates nothing.
type discard struct {
	tail  []byte
	block stored.BlockID
}

func (*discard) Spill([]byte) stored.BlockID      { return 1 }
func (*discard) Discard(stored.BlockID)           {}
func (d *discard) Tail() ([]byte, stored.BlockID) { return d.tail, d.block }
func (d *discard) Extend(tail []byte, _ pg.LSN, _ pg.Timestamp, _ []stored.BlockID) {
	if d.tail = tail; len(tail) >= stored.BlockSize {
		d.tail, d.block = tail[:0], d.block+1
	}
}

func discarding(o *Options) { o.Store = &discard{tail: stored.NewBlock()} }

// loop runs body n times, for i from 1, in one transaction unless it commits.
func loop(n int, body string) string {
	return fmt.Sprintf("do $$ begin for i in 1..%d loop %s; end loop; end $$", n, body)
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	s := startServer(t, pgtest.Newest())
	s.Exec(t, db, `create table t (id int primary key, at timestamptz, sum numeric, doc jsonb, tags text[], body text);
		alter table t alter body set storage external`)
	r := record(t, s)
	const transactions = 2000
	s.Exec(t, db, loop(transactions, `
		insert into t values (i, now(), i / 7.0, jsonb_build_object('n', i), '{a,"b c"}', repeat('x', 3000)) on conflict do nothing;
		begin update t set sum = 0 where id = i; raise division_by_zero; exception when division_by_zero then end;
		update t set id = -i where id = i; delete from t where id = -i; commit`))
	p := r.stop().replay(t, discarding)
	half := len(r.stream) / 2
	check(t, p.decode(r.stream[:half]))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	check(t, p.decode(r.stream[half:]))
	runtime.ReadMemStats(&after)
	if got := p.Progress().Transactions.Changes; got != 3*transactions {
		t.Fatalf("%d changes were decoded", got)
	}
	if n := after.Mallocs - before.Mallocs; n > transactions/40 {
		t.Errorf("%d transactions took %d allocations", transactions/2, n)
	}
}

func benchmarkRecording(b *testing.B, r *recording) {
	const read = 128 << 10 // what a server sends at once
	r.stop().server.Close()
	b.SetBytes(int64(len(r.stream)))
	b.ReportAllocs()
	for b.Loop() {
		b.StopTimer()
		p := r.replay(b, discarding)
		b.StartTimer()
		for at := 0; at < len(r.stream); at += read {
			check(b, p.decode(r.stream[at:min(at+read, len(r.stream))]))
		}
	}
}

// workloads each record themselves on a server of their own.
var workloads = []struct {
	name   string
	record func(*testing.B) *recording
}{
	{"pgbench", func(b *testing.B) *recording {
		s := startServer(b, pgtest.Newest())
		must(s.Command("pgbench", "-i", "-q", db).Output())
		r := record(b, s)
		must(s.Command("pgbench", "-n", "-M", "prepared", "-t", "40000", db).Output())
		return r
	}},
	{"bulk", inserting("id bigint primary key, at timestamptz, total numeric(12,2), paid bool, note text",
		"i, '2026-01-01'::timestamptz + i * interval '1.5 s', i / 7.0, i % 2 = 0, md5(i::text) from generate_series(1, 500000) i")},
	{"jsonb", inserting("id bigint primary key, doc jsonb",
		`i, (select jsonb_agg(jsonb_build_object('sku', md5(i || ':' || n), 'price', n * 1.25, 'tags', array['new', 'sale']))
		from generate_series(0, i % 50) n) from generate_series(1, 40000) i`)},
}

func inserting(columns, values string) func(*testing.B) *recording {
	return func(b *testing.B) *recording {
		s := startServer(b, pgtest.Newest())
		s.Exec(b, db, "create table t ("+columns+")")
		r := record(b, s)
		s.Exec(b, db, "insert into t select "+values)
		return r
	}
}

// BenchmarkDecode decodes real WAL into a store that keeps nothing. Its bytes are those of the WAL.
// In a profile, focus on Decoder..Decode to leave out the recording.
func BenchmarkDecode(b *testing.B) {
	for _, w := range workloads {
		b.Run("workload="+w.name, func(b *testing.B) { benchmarkRecording(b, w.record(b)) })
	}
}

// BenchmarkGrowth has the workloads that invite quadratic cost. Each should keep its bytes per second as n grows.
func BenchmarkGrowth(b *testing.B) {
	each := func(n int, statement string) string { return loop(n, "execute format('"+statement+"', i)") }
	tables := func(n int) string { return each(n, "create table t%s (n int)") }
	partitions := func(n int) string {
		return "create table p (n int) partition by list (n);" + each(n, "create table t%s partition of p for values in (%1$s)")
	}
	for _, w := range []struct {
		name       string
		statements func(n int) []string
	}{
		{"ddl-behind-open", func(n int) []string {
			return []string{"begin; create table old (n int); prepare transaction 'old'",
				loop(n, "execute format('create table t%s (n int)', i); insert into t values (i); commit"), "commit prepared 'old'"}
		}},
		{"tables", func(n int) []string {
			return []string{tables(n), each(n, "insert into t%s values (1)"), each(n, "alter table t%s rename to u%1$s"), each(n, "drop table u%s")}
		}},
		{"partitions", func(n int) []string {
			return []string{partitions(n), fmt.Sprintf("insert into p select generate_series(1, %d)", n),
				"alter table p add m int", "alter table p rename to q", "alter table q alter m type bigint", "truncate q", "drop table q"}
		}},
		{"subtransactions", func(n int) []string {
			return []string{loop(10*n, "begin insert into t values (i); perform 1 / (i % 3); exception when division_by_zero then end")}
		}},
		{"open", func(n int) (statements []string) {
			for _, statement := range []string{"begin; insert into t values (1); prepare transaction '%d'", "commit prepared '%d'"} {
				for i := range n {
					statements = append(statements, fmt.Sprintf(statement, i))
				}
			}
			return statements
		}},
		{"truncates", func(n int) []string {
			return []string{loop(n, "begin truncate t; insert into t values (i); exception when others then raise; end")}
		}},
		{"alters", func(n int) []string {
			return []string{loop(n, "execute format('alter table v alter s type varchar(%s)', i + 1); insert into v values ('')")}
		}},
		{"keys", func(n int) []string {
			return []string{loop(n, "alter table t add primary key (n); insert into t values (i); delete from t; alter table t drop constraint t_pkey")}
		}},
		{"labels", func(n int) []string {
			return []string{each(n, "alter type e add value ''%s''"), "alter type e add value 'last'", "alter type e rename value 'last' to 'final'"}
		}},
	} {
		for _, n := range []int{400, 4000} {
			b.Run(fmt.Sprintf("of=%s/n=%d", w.name, n), func(b *testing.B) {
				s := pgtest.Start(b, pgtest.Newest(), pgtest.Setting("autovacuum", "off"),
					pgtest.Setting("max_prepared_transactions", fmt.Sprint(n)))
				s.Exec(b, db, "create table t (n int); create table v (s varchar(1)); create type e as enum (); create table labelled (e e)")
				r := record(b, s)
				s.Exec(b, db, w.statements(n)...)
				benchmarkRecording(b, r)
			})
		}
	}
}
