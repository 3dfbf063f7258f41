package test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/walfeed/walfeed/test/internal/rig"
)

func listSinks(t *testing.T, f *rig.Feed) (sinks []listedSink) {
	t.Helper()
	must(t, json.Unmarshal([]byte(f.Spawn("sink list", "--json").Succeeds().Stdout()), &sinks))
	return sinks
}

func TestSeekSkipListAndRemove(t *testing.T) {
	for _, state := range []string{"running", "stopped"} {
		t.Run(state, func(t *testing.T) {
			s, _ := ownServer(t)
			f := newFaultFeed(t, s).Init()
			name, retired := "file:"+f.Out, "file:"+f.Out+".retired"
			commitRows(t, s, 1, 2, 3)
			f.CatchUp("--sink", name, "--sink", retired)
			commits := slices.DeleteFunc(f.Events(), func(e rig.Event) bool { return e.Op != "commit" })

			var p *rig.Process
			if state == "running" {
				p = f.Serve()
				p.AwaitLog("the sink is open")
				p.AwaitLog(retired + " is no longer configured")
			}
			want := []int{1, 2, 3}
			wantMore := func(ids ...int) {
				t.Helper()
				if want = append(want, ids...); p == nil {
					f.CatchUp()
				} else {
					awaitLines(p, f.Out, `{"op":"commit"`, len(want))
				}
				events, err := rig.Parse(f.Bytes())
				must(t, err)
				wantSummaries(t, events, inserts(want...)...)
			}
			f.Spawn("sink seek", name, commits[1].LSN.String()).Succeeds()
			wantMore(3)
			f.Spawn("sink seek", name, commits[1].Time).Succeeds()
			wantMore(2, 3)
			f.Spawn("sink seek", name, "oldest").Succeeds()
			wantMore(1, 2, 3)

			f.Spawn("sink seek", name, "FF/0").Fails(1, "not in the retained feed")
			f.Spawn("sink seek", "nobody", "oldest").Fails(1, "nobody", name)
			f.Spawn("sink skip", name).Fails(1, "has not stopped")
			f.Spawn("sink skip", name, commits[0].LSN.String()).Fails(1, "walfeed sink seek")
			commitRows(t, s, 4)
			wantMore(4)

			if sinks := listSinks(t, f); len(sinks) != 2 || sinks[0].Name != name || sinks[1].Name != retired || sinks[1].Position < commits[2].LSN {
				t.Errorf("the sinks are %+v", sinks)
			}
			f.Spawn("sink remove", retired).Succeeds()
			if sinks := listSinks(t, f); len(sinks) != 1 || sinks[0].Name != name {
				t.Errorf("after the removal the sinks are %+v", sinks)
			}
			if p != nil {
				p.Crash()
				p = nil
			}
			wantMore()
		})
	}
}

func TestSkipWhileStopped(t *testing.T) {
	s, db := ownServer(t)
	hook := startHookReceiver(t)
	f := newFaultFeed(t, s, "--sink", hook.url).Init()
	commitRows(t, s, 1)
	s.Exec(t, db, "insert into bulk (note) values ('poison')")
	commitRows(t, s, 2)
	f.Start("--until-lsn", rig.Mark(t, s, db).String()).Fails(1, "walfeed sink skip")
	if sinks := listSinks(t, f); len(sinks) != 1 || sinks[0].State != "stopped" || sinks[0].StoppedAt == 0 {
		t.Errorf("the sinks are %+v", sinks)
	}
	f.Spawn("sink skip", hook.url).Succeeds()
	f.CatchUp()
	events, err := rig.Parse(hook.received())
	must(t, err)
	wantSummaries(t, events, inserts(1, 2)...)
}
