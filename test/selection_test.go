package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/test/internal/rig"
)

// A filtered feed is the whole feed less some lines: in particular, seq is the same.
func TestTableFilters(t *testing.T) {
	s, db := ownServer(t)
	s.Exec(t, db, `create schema shop; create schema audit;
		create table shop.orders (id int primary key, body text); create table shop.order_lines (like shop.orders including all);
		create table audit.trail (like shop.orders including all);
		create table shop.events (like shop.orders including all) partition by range (id);
		create table audit.events_1 partition of shop.events default`)
	cases := []struct{ flags, tables string }{
		{"--tables shop.orders", "shop.orders"},
		{"--tables shop.order*,audit.trail", "shop.orders shop.order_lines audit.trail"},
		{"--tables shop.events", "audit.events_1"},
		{"--tables *.fresh", "shop.fresh"},
		{"--exclude-tables shop.events,*.trail", "shop.orders shop.order_lines shop.fresh"},
		{"--tables shop.* --exclude-tables *.order_lines", "shop.orders shop.fresh audit.events_1"},
	}
	whole := rig.New(t, s, db).Init()
	var feeds []*rig.Feed
	for _, c := range cases {
		feeds = append(feeds, rig.New(t, s, db, strings.Fields(c.flags)...).Init())
	}
	const large = "(select string_agg(md5(n::text), '') from generate_series(1, 300) n)"
	s.Exec(t, db, `insert into audit.trail values (1, `+large+`); insert into shop.orders values (1, `+large+`);
		insert into audit.trail values (2) on conflict do nothing; copy shop.order_lines (id) from program 'seq 1 3';
		alter table audit.trail add more int; insert into shop.events values (1); create table shop.fresh (id int primary key);
		insert into shop.fresh values (1); alter table shop.orders add more int; update shop.orders set more = 1;
		truncate audit.trail, shop.order_lines, shop.events; delete from shop.orders`,
		"insert into audit.trail values (3)", "insert into shop.orders values (2)")
	end := whole.CatchUp()
	for i, c := range cases {
		feeds[i].RunUntil(end)
		rig.SameBytes(t, c.flags, onlyTables(whole.Events(), strings.Fields(c.tables)), feeds[i].Bytes())
	}
}

func onlyTables(events []rig.Event, tables []string) (feed []byte) {
	var transaction []string
	for _, e := range events {
		if e.Table == "" || slices.Contains(tables, e.Name()) {
			transaction = append(transaction, e.Line+"\n")
		}
		if e.Op == "commit" {
			if len(transaction) > 2 {
				feed = append(feed, strings.Join(transaction, "")...)
			}
			transaction = nil
		}
	}
	return feed
}

func inserts(ids ...int) (lines []string) {
	for _, id := range ids {
		lines = append(lines, fmt.Sprintf("insert public.t new{id:%d}", id))
	}
	return lines
}

// threeCommits returns a feed with rows 1, 2 and 3 ahead of it, and the ends of their commits.
func threeCommits(t *testing.T) (f *rig.Feed, ends []pg.LSN) {
	s, db := ownServer(t)
	s.Exec(t, db, "create table t (id int primary key)", "insert into t values (0)")
	f, scout := rig.New(t, s, db).Init(), rig.New(t, s, db).Init()
	s.Exec(t, db, "insert into t values (1)", "insert into t values (2)", "insert into t values (3)")
	scout.CatchUp()
	wantSummaries(t, scout.Events(), inserts(1, 2, 3)...)
	for _, e := range scout.Events() {
		if e.Op == "commit" {
			ends = append(ends, e.LSN)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
	return f, ends
}

func TestStart(t *testing.T) {
	f, ends := threeCommits(t)
	newSink := func() { f.Out = filepath.Join(t.TempDir(), "feed.jsonl") }
	for _, c := range []struct {
		start string
		want  []int
	}{
		{ends[0].String(), []int{2, 3}}, // not yet decoded
		{"oldest", []int{1, 2, 3}},
		{(ends[1] - 1).String(), []int{2, 3}},
		{ends[1].String(), []int{3}},
		{ends[2].String(), nil},
	} {
		newSink()
		f.CatchUp("--start", c.start)
		wantSummaries(t, f.Events(), inserts(c.want...)...)
	}

	newSink()
	f.Server.Exec(t, f.DB, "insert into t values (4)")
	f.CatchUp("--start", "now")
	f.Server.Exec(t, f.DB, "insert into t values (5)")
	f.CatchUp("--start", "now") // the sink is no longer new, so it goes on from where it was
	f.CatchUp("--start", "oldest")
	wantSummaries(t, f.Events(), inserts(5)...)
}

func TestUntilLSN(t *testing.T) {
	f, ends := threeCommits(t)
	for _, c := range []struct {
		until pg.LSN
		want  []int
	}{
		{ends[0] - 1, nil},
		{ends[0], []int{1}},
		{ends[2] - 1, []int{1, 2}},
		{ends[0], []int{1, 2}}, // already passed
		{ends[2], []int{1, 2, 3}},
	} {
		f.RunUntil(c.until)
		wantSummaries(t, f.Events(), inserts(c.want...)...)
	}

	// The stored feed is already past the limit.
	out := f.RunUntil(ends[1], "--sink", "stdout").Stdout()
	wantSummaries(t, rig.Events(t, []byte(out)), inserts(1, 2)...)

	// An open transaction's WAL, which an idle server is in no hurry to flush.
	open := f.Server.Connect(t, f.DB)
	_, err := open.Exec(t.Context(), "begin; insert into t values (4)")
	must(t, err)
	written, err := pg.ParseLSN(f.Server.Value(t, f.DB, "select pg_current_wal_insert_lsn()"))
	must(t, err)
	f.RunUntil(written)
	wantSummaries(t, f.Events(), inserts(1, 2, 3)...)

	// A position that the server has yet to reach.
	running := f.Start("--until-lsn", (written + 1<<20).String())
	_, err = open.Exec(t.Context(), "commit")
	must(t, err)
	running.Await("row 4", func() bool { return strings.Contains(string(f.Bytes()), `{"id":4}`) })
	f.Server.Exec(t, f.DB, "select pg_logical_emit_message(false, 'walfeed', repeat('x', 2000000))", "insert into t values (5)")
	running.Succeeds()
	wantSummaries(t, f.Events(), inserts(1, 2, 3, 4)...)
}
