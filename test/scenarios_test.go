package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/walfeed/walfeed/internal/testkit/pgtest"
	"github.com/walfeed/walfeed/test/internal/oracle"
	"github.com/walfeed/walfeed/test/internal/rig"
	"github.com/walfeed/walfeed/test/internal/scenario"
)

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/scenarios/*.sql")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	onEachMajor(t, func(t *testing.T, major int) {
		s := pgtest.Start(t, major)
		for _, path := range paths {
			name := strings.TrimSuffix(filepath.Base(path), ".sql")
			t.Run(name, func(t *testing.T) {
				db := s.NewDatabase(t)
				equalsPgoutput(t, s, db, func(o *oracle.Oracle) { play(t, s, db, o, name) })
			})
		}
	})
}

func play(t *testing.T, s *pgtest.Server, db string, o *oracle.Oracle, names ...string) {
	t.Helper()
	for _, name := range names {
		scenario.Play(t, s, db, filepath.Join("testdata", "scenarios", name+".sql"), o.Release)
	}
}

// equalsPgoutput decodes work twice: long after it has ended, when the catalogs no longer say what they did, and
// while it runs, checkpointing all the time. Both feeds must be the same bytes, and what the server says.
func equalsPgoutput(t *testing.T, s *pgtest.Server, db string, work func(*oracle.Oracle)) []rig.Event {
	t.Helper()
	late, live := rig.New(t, s, db).OnCores(8).Init(), rig.New(t, s, db, "--checkpoint-interval", "10ms").OnCores(2).Init()
	o := oracle.New(t, s, db)
	running := live.Start()
	work(o)
	end := late.CatchUp()
	events := late.Events()
	o.Check(end, events)
	o.CheckShapes(events)

	running.Crash()
	live.RunUntil(end)
	rig.SameBytes(t, "the feed that was decoded live", late.Bytes(), live.Bytes())
	return events
}
