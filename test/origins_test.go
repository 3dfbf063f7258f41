package test

import (
	"testing"

	"github.com/walfeed/walfeed/test/internal/rig"
)

func TestOriginsAcrossStarts(t *testing.T) {
	s, db := ownServer(t)
	const replace = "begin; select pg_replication_origin_drop('old'); select pg_replication_origin_create('new'); "
	s.Exec(t, db, "create table t (id int)", "select pg_replication_origin_create('old')", "checkpoint")
	s.Exec(t, db, replace+"rollback") // init reads this in the WAL, after the names that are in the catalog
	f := rig.New(t, s, db).Init()
	writeAs := func(origin string) {
		t.Helper()
		s.Exec(t, db, "select pg_replication_origin_session_setup('"+origin+"')", "insert into t values (1)",
			"select pg_replication_origin_session_reset()")
		f.CatchUp()
		if events := f.Events(); events[len(events)-3].Origin != origin {
			t.Errorf("under the origin %q came %s", origin, events[len(events)-3].Line)
		}
	}
	writeAs("old")
	for _, outcome := range [][2]string{{"rollback", "old"}, {"commit", "new"}} {
		s.Exec(t, db, replace+"prepare transaction 'p'")
		f.CatchUp()
		s.Exec(t, db, outcome[0]+" prepared 'p'")
		writeAs(outcome[1])
	}
}
