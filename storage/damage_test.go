package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/rs/zerolog"

	"github.com/walfeed/walfeed/internal/feed/stored"
)

// flip changes a byte of a commit in the file that holds it.
func flip(t *testing.T, dir, pattern string, c commit) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, databaseDir, pattern))
	check(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		if at := bytes.Index(data, c.changes[0][100:132]); at >= 0 {
			data[at] ^= 1
			check(t, os.WriteFile(path, data, 0o600))
			return
		}
	}
	t.Fatalf("no %s has the commit at %s", pattern, c.lsn)
}

// markedBlock commits a block whose bytes are found nowhere else.
func (p *producer) markedBlock() commit {
	change := bytes.Clone(p.change(stored.BlockSize))
	for i := range change {
		change[i] ^= 0x55
	}
	p.commitChange(new(txn), change)
	return p.commits[len(p.commits)-1]
}

func wantDamaged(t *testing.T, s *Store, commits []commit, block int, damaged commit) {
	t.Helper()
	name := fmt.Sprintf("block %d of the stored feed, with the commits after %s and up to %s, is damaged", block, damaged.lsn-step, damaged.lsn)
	if err := verifyFeed(s, s.Start(), commits); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
		t.Errorf("reading gives %v, want %s", err, name)
	}
	check(t, verifyFeed(s, damaged.lsn, commits))
}

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

func TestDamagedTable(t *testing.T) {
	dir := t.TempDir()
	p := produce(open(t, dir, Options{}), 1)
	p.fill(2 * 256 << 10)
	damaged := p.markedBlock()
	p.fill(8 * 256 << 10)
	p.checkpoint(t)
	check(t, p.Close())
	flip(t, dir, "*.sst", damaged)

	var lines lineCounter
	commits := p.commits
	p = produce(open(t, dir, Options{Retain: 1 << 20, Log: zerolog.New(&lines).Level(zerolog.InfoLevel)}), 2)
	p.commits = commits
	wantDamaged(t, p.Store, p.commits, 3, damaged)

	// Each step of trimming has a compaction meet the damage, which must cost no other block.
	for held := origin; held < p.lsn; held += 16 * step {
		check(t, p.Hold("sink", held))
		p.small(1, 10)
		if p.checkpoint(t); p.Start() < damaged.lsn {
			wantDamaged(t, p.Store, p.commits, 3, damaged)
		} else {
			check(t, verifyFeed(p.Store, p.Start(), p.commits))
		}
		eventually(t, "the compaction has begun", func() bool { return len(p.writer.toCompact) == 0 })
	}
	// Later stripes are trimmed as ever.
	p.Release("sink")
	for range 2 * stripe {
		txn := p.begin()
		p.spill(txn, 32<<10)
		p.commit(txn, 32<<10)
	}
	p.checkpoint(t)
	awaitSize(t, dir, 20<<20)
	check(t, verifyFeed(p.Store, p.Start(), p.commits))
	if n := lines.Load(); n == 0 || n > 3 {
		t.Errorf("%d lines were logged", n)
	}
}

func TestDamagedTableDoesNotStopStartingOver(t *testing.T) {
	dir := t.TempDir()
	p := produce(open(t, dir, Options{}), 1)
	damaged := p.markedBlock()
	p.fill(2 << 20)
	p.checkpoint(t)
	check(t, p.Close())
	flip(t, dir, "*.sst", damaged)
	check(t, open(t, dir, Options{}).StartOver(nil))
	awaitSize(t, dir, 100<<10)
}

// Pebble's checksums do not cover a block's way to it.
func TestBlockThatIsWrongOrMissing(t *testing.T) {
	p := produce(open(t, "data", Options{files: vfs.NewMem()}), 1)
	damaged := p.markedBlock()
	p.small(3, 10)
	p.checkpoint(t)
	key := numberKey(prefixBlock, stored.BlockID(1))
	packed := new(packer).pack(noise[:1000])
	packed[500] ^= 1
	check(t, p.db.Set(key, packed, pebble.Sync))
	wantDamaged(t, p.Store, p.commits, 1, damaged)
	check(t, p.db.Delete(key, pebble.Sync))
	wantDamaged(t, p.Store, p.commits, 1, damaged)
}

func TestDamagedLog(t *testing.T) {
	dir := t.TempDir()
	p := produce(open(t, dir, Options{}), 1)
	p.checkpoint(t) // the first does not pass through the log
	damaged := p.markedBlock()
	for range 3 {
		p.checkpoint(t)
		p.fill(64 << 10)
	}
	check(t, p.Close())
	flip(t, dir, "*.log", damaged)
	for range 2 {
		if _, err := Open(t.Context(), dir, Options{}); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), dir) {
			t.Fatalf("opening gives %v", err)
		}
	}
}

// A sink stops for good at damage, so a passing fault must not be called that.
func TestFailedReadIsNotDamage(t *testing.T) {
	var failing atomic.Bool
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsRead {
			return syscall.EMFILE
		}
		return nil
	}))
	p := produce(open(t, "data", Options{files: files}), 1)
	p.fill(1 << 20)
	p.checkpoint(t)
	failing.Store(true)
	if err := verifyFeed(p.Store, origin, p.commits); !errors.Is(err, syscall.EMFILE) || errors.Is(err, ErrDamaged) {
		t.Errorf("reading gives %v", err)
	}
	failing.Store(false)
	check(t, verifyFeed(p.Store, origin, p.commits))
}

// contents has the bytes of every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		found[strings.TrimPrefix(path, dir)] = string(data)
		return err
	}))
	return found
}

// harms returns what may become of a file, with nil for its loss.
func harms(data string) map[string][]byte {
	harmed := map[string][]byte{"removed": nil}
	if data == "" {
		return harmed
	}
	harmed["emptied"], harmed["halved"] = []byte{}, []byte(data[:len(data)/2])
	// Pebble spends seconds looking for the flipped bit in a large block, so the middle of a file is left to other tests.
	near := min(len(data)/2, 1000)
	for _, at := range []int{0, near / 2, near, len(data) - 1 - near/2, len(data) - 1 - near/16, len(data) - 1} {
		flipped := []byte(data)
		flipped[at] ^= 0x40
		harmed[fmt.Sprint("flipped at ", at)] = flipped
	}
	return harmed
}

// Whatever happens to one file, the folder either is refused untouched, or loses nothing in silence.
func TestDamageToEachFile(t *testing.T) {
	whole, records := t.TempDir(), map[string][]byte{}
	var commits []commit
	for run := range 2 {
		p := produce(open(t, whole, Options{}), uint64(run))
		for i, size := range []int{600 << 10, 32 << 10, 600 << 10, 16 << 10} {
			p.fill(size)
			p.checkpoint(t)
			records[fmt.Sprint(run, i)] = noise[i:100]
			check(t, p.PutRecords(records, Durable))
		}
		commits = append(commits, p.commits...)
		check(t, p.Close())
	}
	try := func(t *testing.T, files map[string]string, name string, data []byte) {
		dir := t.TempDir()
		check(t, os.Mkdir(filepath.Join(dir, databaseDir), 0o700))
		for path, content := range files {
			if path != name {
				check(t, os.WriteFile(dir+path, []byte(content), 0o600))
			} else if data != nil {
				check(t, os.WriteFile(dir+path, data, 0o600))
			}
		}
		before := contents(t, dir)
		s, err := Open(t.Context(), dir, Options{Create: true, Retain: unlimited})
		if err != nil {
			if !errors.Is(err, ErrDamaged) || !maps.Equal(before, contents(t, dir)) {
				t.Errorf("opening gives %v, and leaves %v", err, listing(t, dir))
			}
			return
		}
		defer func() { check(t, s.Close()) }()
		if got, err := s.Records(""); err != nil || !maps.EqualFunc(got, records, bytes.Equal) {
			t.Errorf("%d of %d records are left: %v", len(got), len(records), err)
		}
		if err := verifyFeed(s, origin, commits); err != nil && (!errors.Is(err, ErrDamaged) || !strings.HasSuffix(name, ".sst")) {
			t.Errorf("reading gives %v", err)
		}
	}
	files := contents(t, whole)
	delete(files, "/"+reserveFile)
	unlisted := maps.Clone(files)
	delete(unlisted, "/"+databaseDir+checksumsSuffix)
	for name, content := range files {
		for harm, data := range harms(content) {
			t.Run(name+" "+harm, func(t *testing.T) { try(t, files, name, data) })
			if base := filepath.Base(name); isManifest(base) || strings.HasPrefix(base, "marker.") {
				t.Run(name+" "+harm+" as in format 1", func(t *testing.T) { try(t, unlisted, name, data) })
			}
		}
	}
}

func TestReadOnlyChangesNothing(t *testing.T) {
	dir := t.TempDir()
	p := produce(open(t, dir, Options{}), 1)
	p.fill(1 << 20)
	p.checkpoint(t)
	p.small(3, 10)
	p.checkpoint(t)
	check(t, errors.Join(p.Close(), os.WriteFile(filepath.Join(dir, formatFile), []byte(formatText+"1\n"), 0o600)))
	before := contents(t, dir)
	s := open(t, dir, Options{ReadOnly: true})
	check(t, errors.Join(verifyFeed(s, origin, p.commits), s.Close()))
	if !maps.Equal(before, contents(t, dir)) {
		t.Errorf("the folder has become %v", listing(t, dir))
	}
	check(t, open(t, dir, Options{}).Close())
	if got := contents(t, dir)["/"+formatFile]; got != string(presentFormat()) {
		t.Errorf("after a write, the format is %q", got)
	}
}
