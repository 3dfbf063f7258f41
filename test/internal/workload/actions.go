package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A turn is what an action knows when it writes a session's next statement.
type turn struct {
	*Workload
	*session
	table  table // one of the tables, as this session sees it
	tables int
}

type table struct {
	Name    string
	Columns []column // without id
}

type column struct{ Name, Type string }

// An action returns a statement, or "" if it does not apply now.
type action func(turn) string

func actionsFor(o Options) (actions []action) {
	add := func(enabled bool, weight int, each ...action) {
		if enabled {
			actions = append(actions, slices.Repeat(each, weight)...)
		}
	}
	add(true, 16, turn.insert, turn.update, turn.begin)
	add(true, 7, turn.upsert, turn.delete, turn.commit)
	add(true, 3, turn.savepoint, turn.endSavepoint, turn.changeKey)
	add(true, 1, turn.rollback, turn.fail, turn.copyIn, turn.subtransactions, turn.lockRows, turn.maintain)
	add(!o.NoTwoPhase, 2, turn.prepare, turn.endPrepared, turn.endPrepared)
	add(!o.NoMessages, 2, turn.message)
	add(!o.NoTruncate, 1, turn.truncate)
	add(!o.NoDDL, 2, turn.addColumn, turn.alterColumn, turn.alterTable)
	add(!o.NoDDL, 1, turn.createOrDrop, turn.alterType, turn.rewrite)
	return actions
}

const tablesQuery = `
select relname::text, (select coalesce(json_agg(json_build_object('name', attname, 'type', format_type(atttypid, atttypmod))
    order by attnum), '[]') from pg_attribute where attrelid = c.oid and attnum > 1 and not attisdropped)
from pg_class c where relnamespace = to_regnamespace(quote_ident(current_schema)) and relkind = 'r' and relname <> 'ballast'
order by relname`

// next asks the server for the tables, because what a session sees after rollbacks is hard to model.
func (w *Workload) next(ctx context.Context, s *session) (string, error) {
	rows, _ := s.conn.Query(ctx, tablesQuery, pgx.QueryExecModeCacheStatement)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	if err != nil {
		return "", err
	}
	if len(tables) == 0 {
		return w.createTable(w.name("t")), nil
	}
	t := turn{w, s, pick(w, tables), len(tables)}
	for {
		if sql := pick(w, w.actions)(t); sql != "" {
			return sql, nil
		}
	}
}

func when(condition bool, sql string) string {
	if !condition {
		return ""
	}
	return sql
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (t turn) begin() string    { return when(!t.inTransaction(), "begin") }
func (t turn) commit() string   { return when(t.inTransaction(), "commit") }
func (t turn) rollback() string { return when(t.inTransaction(), "rollback") }
func (t turn) fail() string     { return t.insert() + "; select 1 / 0" }
func (t turn) truncate() string { return "truncate " + t.table.Name }

func (t turn) savepoint() string {
	if !t.inTransaction() {
		return ""
	}
	t.savepoints++
	return "savepoint s"
}

func (t turn) endSavepoint() string {
	if t.savepoints == 0 {
		return ""
	}
	t.savepoints--
	return pick(t.Workload, []string{"release s", "rollback to s; release s"})
}

func (t turn) prepare() string {
	if !t.inTransaction() || len(t.prepared) >= 2 {
		return ""
	}
	gid := t.name(t.gidPrefix())
	t.prepared = append(t.prepared, gid)
	return "prepare transaction " + quote(gid)
}

func (t turn) endPrepared() string {
	if t.inTransaction() || len(t.prepared) == 0 {
		return ""
	}
	return pick(t.Workload, []string{"commit", "commit", "rollback"}) + " prepared " + t.takePrepared()
}

func (t turn) message() string {
	return fmt.Sprintf("select pg_logical_emit_message(%v, 'workload', repeat(%s, %d))",
		t.random.IntN(2) == 0, quote(t.name("m")), t.random.IntN(3000))
}

func (t turn) rowsFrom(first, count int) string {
	names, values := "id", "id"
	for _, c := range t.table.Columns {
		if t.random.IntN(8) > 0 {
			names, values = names+", "+c.Name, values+", "+t.value(c.Type)
		}
	}
	return fmt.Sprintf("insert into %s (%s) select %s from generate_series(%d, %d) id",
		t.table.Name, names, values, first, first+count-1)
}

func (t turn) insert() string {
	return t.rowsFrom(t.random.IntN(1e9), 1+t.random.IntN(1+t.random.IntN(20)))
}

func (t turn) upsert() string {
	return t.rowsFrom(t.random.IntN(40), 1+t.random.IntN(4)) + " on conflict (id) do " +
		pick(t.Workload, []string{"nothing", "update set id = excluded.id"})
}

func (t turn) copyIn() string {
	first := t.random.IntN(1e9)
	return fmt.Sprintf("copy %s (id) from program 'seq -f %%.0f %d %d'", t.table.Name, first, first+t.random.IntN(300))
}

// subtransactions makes more of them than a backend's cache of 64 holds.
func (t turn) subtransactions() string {
	return fmt.Sprintf(`do $$ begin for i in 1..70 loop begin insert into %s (id) values (%d + i); perform 1 / (i %% 9);
		exception when division_by_zero then null; end; end loop; end $$`, t.table.Name, t.random.IntN(1e9))
}

// someRows picks a few rows that no other session holds.
func (t turn) someRows() string {
	return fmt.Sprintf(" where id in (select id from %s order by md5(id || '/%d') limit %d for update skip locked)",
		t.table.Name, t.random.Uint32(), 1+t.random.IntN(5))
}

func (t turn) update() string {
	if len(t.table.Columns) == 0 {
		return ""
	}
	c := pick(t.Workload, t.table.Columns)
	return "update " + t.table.Name + " set " + c.Name + " = " + t.value(c.Type) + t.someRows()
}

func (t turn) changeKey() string {
	return "update " + t.table.Name + " set id = -id - 1" + t.someRows()
}
func (t turn) delete() string { return "delete from " + t.table.Name + t.someRows() }

func (t turn) lockRows() string {
	return "select from " + t.table.Name + " order by id limit 3 for key share skip locked"
}

func (t turn) maintain() string {
	return when(!t.inTransaction(), pick(t.Workload, []string{
		"checkpoint", "checkpoint", "vacuum " + t.table.Name, "analyze " + t.table.Name,
		"vacuum (freeze, analyze) pg_class, pg_attribute, pg_type",
	}))
}
