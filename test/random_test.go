package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/walfeed/walfeed/internal/testkit/pgtest"
	"github.com/walfeed/walfeed/test/internal/oracle"
	"github.com/walfeed/walfeed/test/internal/rig"
	"github.com/walfeed/walfeed/test/internal/workload"
)

var (
	soak      = flag.Duration("soak", 0, "play random workloads for this long, where the default is one on each major")
	firstSeed = flag.Uint64("seed", 0, "the first seed; by default a fixed one, or a random one under -soak")
)

// The least --memory that is promised to work, and an amount of JSON that it cannot hold.
const (
	leastMemory = "16MiB"
	overflow    = 18 << 20
)

func TestRandomWorkload(t *testing.T) {
	deadline := time.Now().Add(*soak)
	onEachMajor(t, func(t *testing.T, major int) {
		seed, batches := *firstSeed, 8
		if *soak > 0 {
			batches = 40
		}
		switch {
		case seed != 0:
		case *soak > 0:
			seed = rand.Uint64N(1e12)
		default:
			seed = uint64(major)
		}
		for ; ; seed++ {
			if !t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { randomRound(t, major, seed, batches) }) {
				t.Fatalf("seed %d failed; to play it again: make soak PG=%d SEED=%[1]d DURATION=1s", seed, major)
			}
			if time.Now().After(deadline) {
				return
			}
		}
	})
}

// randomRound decodes one history in three ways, which must all give the same bytes, and pgoutput's changes.
func randomRound(t *testing.T, major int, seed uint64, batches int) {
	random := rand.New(rand.NewPCG(seed, 1))
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	s, db := pgtest.Start(t, major, pgtest.SegmentSize(1), pgtest.InitdbArgs("--data-checksums"),
		pgtest.Setting("wal_compression", []string{"off", "pglz"}[seed%2])), "postgres"
	calm := rig.New(t, s, db, "--checkpoint-interval", "1h").OnCores(2).Init()
	live := rig.New(t, s, db, "--memory", leastMemory, "--checkpoint-interval", "5ms").Init()
	late := rig.New(t, s, db, "--memory", leastMemory, "--checkpoint-interval", "40ms").OnCores(8).Init()
	o := oracle.New(t, s, db)

	w, err := workload.New(t.Context(), s, db, workload.Options{Seed: seed})
	must(t, err)
	defer w.Close()
	var stops []string
	for batch := range batches {
		running := live.Start()
		if batch == 2 {
			must(t, w.Inflate(t.Context(), overflow))
		}
		must(t, w.Run(t.Context(), 60))
		stops = append(stops, rig.Mark(t, s, db).String())
		pause(30 * time.Millisecond)
		running.Crash()
	}
	must(t, w.Finish(t.Context()))

	end := calm.CatchUp()
	events := calm.Events()
	t.Logf("%d changes equal pgoutput's", o.Check(end, events))
	o.CheckShapes(events)

	live.RunUntil(end)
	rig.SameBytes(t, "the feed that was killed while it followed", calm.Bytes(), live.Bytes())

	// Each stop falls among open and prepared transactions. Some are reached, and some are cut short.
	for _, stop := range stops {
		running := late.Start("--until-lsn", stop)
		if random.IntN(2) == 0 {
			pause(150 * time.Millisecond)
			running.Kill()
		}
		if running.ExitCode() > 0 {
			t.Fatal(running)
		}
	}
	late.RunUntil(end)
	rig.SameBytes(t, "the feed that was killed while it caught up", calm.Bytes(), late.Bytes())
}
