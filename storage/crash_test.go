package storage

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// state is what a folder holds after one write. Writes take effect in order, so a crash must leave one of these.
type state struct {
	entries, records map[string][]byte
	commits          []commit
	loose            []stored.BlockID
	through, held    pg.LSN
}

// history has a state for each write that has begun. Each write stores its number as an entry or a record.
type history struct {
	t *testing.T

	mutex        sync.Mutex
	states       []state
	acknowledged int
}

func applied(to, changes map[string][]byte) map[string][]byte {
	result := map[string][]byte{}
	maps.Copy(result, to)
	maps.Copy(result, changes)
	maps.DeleteFunc(result, func(_ string, value []byte) bool { return value == nil })
	return result
}

// write notes a state, and then has it written. changes rotate through a few names, and delete one of them.
func (h *history) write(durability Durability, note func(v *state, changes map[string][]byte), write func(changes map[string][]byte) error) {
	h.mutex.Lock()
	n := len(h.states)
	text := []byte(strconv.Itoa(n))
	changes := map[string][]byte{"n": text, fmt.Sprint("key", n%4): bytes.Repeat(text, 3000), fmt.Sprint("key", (n+2)%4): nil}
	h.states = append(h.states, h.states[n-1])
	note(&h.states[n], changes)
	h.mutex.Unlock()

	check(h.t, write(changes))
	if durability == Durable {
		h.mutex.Lock()
		h.acknowledged = n
		h.mutex.Unlock()
	}
}

func (h *history) checkpoint(p *producer) {
	p.lsn += step / 2
	h.write(Durable, func(v *state, changes map[string][]byte) {
		_, held := p.Slowest()
		*v = state{applied(v.entries, changes), v.records, p.commits, p.loose(), p.lsn, held}
	}, func(changes map[string][]byte) error { return p.Checkpoint(changes, p.lsn)() })
}

func (h *history) putRecords(s *Store, durability Durability) {
	h.write(durability, func(v *state, changes map[string][]byte) { v.records = applied(v.records, changes) },
		func(changes map[string][]byte) error { return s.PutRecords(changes, durability) })
}

func (h *history) startOver(s *Store) {
	h.write(Durable, func(v *state, changes map[string][]byte) { *v = state{records: applied(v.records, changes)} }, s.StartOver)
}

// verify opens what a crash has left, compares it with its state, and goes on from there.
func (h *history) verify(files vfs.FS, acknowledged int) (err error) {
	s, err := Open(h.t.Context(), "data", Options{Create: true, Retain: unlimited, files: files})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	entries, entriesErr := s.LastCheckpoint()
	records, recordsErr := s.Records("")
	if err := errors.Join(entriesErr, recordsErr); err != nil {
		return err
	}
	inEntries, _ := strconv.Atoi(string(entries["n"]))
	inRecords, _ := strconv.Atoi(string(records["n"]))
	n := max(inEntries, inRecords)
	h.mutex.Lock()
	want := h.states[n]
	h.mutex.Unlock()
	switch {
	case n < acknowledged:
		return fmt.Errorf("write %d was acknowledged, and the folder has write %d", acknowledged, n)
	case !maps.EqualFunc(entries, want.entries, bytes.Equal) || !maps.EqualFunc(records, want.records, bytes.Equal):
		return fmt.Errorf("the entries of write %d and the records of write %d were never there together", inEntries, inRecords)
	case s.Through() != want.through || s.Start() > min(want.held, want.through):
		return fmt.Errorf("the feed is from %s to %s, and was held at %s and written to %s", s.Start(), s.Through(), want.held, want.through)
	}
	if err := verifyBlocks(s, want.loose); err != nil {
		return err
	}

	// These take the ids of the blocks that the crash has lost.
	p := produce(s, 2)
	p.commits = append(p.commits, want.commits...)
	large := p.begin()
	p.spill(large, 100)
	p.commit(large, 100)
	if err := p.Checkpoint(nil, p.lsn)(); err != nil {
		return err
	}
	return errors.Join(verifyFeed(s, s.Start(), p.commits), verifyBlocks(s, want.loose))
}

func (h *history) work(files vfs.FS) {
	t, options := h.t, Options{Retain: 900 << 10, files: files}
	p := produce(open(t, "data", options), 1)
	h.putRecords(p.Store, Durable)
	check(t, p.Hold("sink", origin))
	p.small(20, 100)
	h.putRecords(p.Store, Eventual)
	h.checkpoint(p)

	committed, aborted, left := p.begin(), p.begin(), p.begin()
	for range 3 {
		p.spill(committed, 100<<10)
		p.spill(aborted, 100<<10)
		p.small(2, 100)
	}
	p.spill(left, 1000)
	h.putRecords(p.Store, Eventual)
	h.checkpoint(p)

	p.spill(committed, 2000)
	p.commit(committed, 100)
	p.abort(aborted)
	h.checkpoint(p)

	middle := p.lsn
	p.fill(700 << 10)
	h.checkpoint(p)
	if p.Trimmed() || !p.Overfull() {
		t.Error("the hold does not keep an overfull feed")
	}
	h.putRecords(p.Store, Eventual)
	check(t, p.Hold("sink", middle))
	h.checkpoint(p)
	if p.Start() <= origin+20*step || p.db.Metrics().Ingest.Count < 4 {
		t.Errorf("the feed starts after %s, with %d tables ingested", p.Start(), p.db.Metrics().Ingest.Count)
	}
	eventually(t, "the space is claimed back", func() bool { return p.db.Metrics().Table.Local.LiveSize < 900<<10 })

	// A table that no checkpoint covers, for the next start to remove.
	p.spill(left, 1000)
	eventually(t, "the block is compressed", func() bool {
		p.shared.Lock()
		defer p.shared.Unlock()
		return p.shared.unwritten[left.blocks[1]].packed
	})
	p.Abandon()
	p.workers.Wait()
	p.writer.pending = []job{{block: left.blocks[1], data: noise[:1000]}}
	check(t, p.ingest())
	check(t, p.Close())

	s := open(t, "data", options)
	h.startOver(s)
	p = produce(s, 3)
	// A first checkpoint is written otherwise than the later ones.
	p.small(5, 100)
	aborted, left = p.begin(), p.begin()
	p.spill(aborted, 1000)
	p.spill(left, 1000)
	p.abort(aborted)
	h.putRecords(p.Store, Eventual)
	h.checkpoint(p)
	check(t, p.Close())
}

// crashableDisk keeps a crash apart from the calls in which MemFS takes its read lock twice, and would deadlock.
type crashableDisk struct {
	*vfs.MemFS
	mutex sync.Mutex
}

func (d *crashableDisk) Link(oldName, newName string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.MemFS.Link(oldName, newName)
}

func (d *crashableDisk) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.MemFS.ReuseForWrite(oldName, newName, category)
}

func (d *crashableDisk) crash(surviving int, seed uint64) vfs.FS {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: surviving, RNG: rand.New(rand.NewPCG(seed, 0))})
}

func TestCrashAtEveryWrite(t *testing.T) {
	h, disk := &history{t: t, states: []state{{}}}, &crashableDisk{MemFS: vfs.NewCrashableMem()}
	var crashing sync.Mutex
	var crashes uint64
	crash := func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || t.Failed() {
			return nil
		}
		crashing.Lock()
		defer crashing.Unlock()
		crashes++
		// Power loss, power loss after some write-back, and the process killed.
		for _, surviving := range []int{0, 50, 100} {
			h.mutex.Lock()
			acknowledged := h.acknowledged
			h.mutex.Unlock()
			if err := h.verify(disk.crash(surviving, crashes), acknowledged); err != nil {
				t.Errorf("crash %d, before %+v, with %d%% of unsynced data: %v", crashes, op, surviving, err)
			}
		}
		return nil
	}
	h.work(errorfs.Wrap(disk, errorfs.InjectorFunc(crash)))
	check(t, crash(errorfs.Op{Kind: errorfs.OpFileSync}))
	if t.Logf("%d crashes", crashes); crashes < 100 {
		t.Error("that is too few")
	}
}
