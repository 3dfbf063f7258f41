package storage

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// fillableDisk refuses whatever needs room while it is full.
type fillableDisk struct {
	vfs.FS
	full atomic.Bool
}

func newFillableDisk(t *testing.T) *fillableDisk {
	d := new(fillableDisk)
	d.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		switch op.Kind {
		case errorfs.OpCreate, errorfs.OpLink, errorfs.OpRename, errorfs.OpReuseForWrite, errorfs.OpFileWrite, errorfs.OpFileWriteAt:
			if d.full.Load() {
				return syscall.ENOSPC
			}
		}
		return nil
	}))
	context.AfterFunc(t.Context(), func() { d.full.Store(false) })
	return d
}

// reopen waits until the folder is unlocked.
func (d *fillableDisk) reopen(t *testing.T) (s *Store) {
	d.full.Store(false)
	eventually(t, "the folder is unlocked", func() bool {
		s, _ = Open(t.Context(), "data", Options{Retain: unlimited, files: d})
		return s != nil
	})
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func wantFull(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "is full: make room") {
		t.Errorf("got %v, want word of a full disk", err)
	}
}

func TestFullDiskIsWaitedOut(t *testing.T) {
	for name, size := range map[string]int{"log": 64 << 10, "table": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			disk := newFillableDisk(t)
			p := produce(open(t, "data", Options{files: disk}), 1)
			p.fill(1 << 20)
			p.checkpoint(t)
			disk.full.Store(true)
			p.fill(size)
			wait := p.Checkpoint(nil, p.lsn)
			eventually(t, "a write waits", p.DiskFull)
			check(t, verifyFeed(p.Store, origin, p.commits))
			disk.full.Store(false)
			check(t, errors.Join(wait(), p.Close()))
			s := disk.reopen(t)
			check(t, errors.Join(verifyFeed(s, origin, p.commits), verifyBlocks(s, nil)))
		})
	}
}

func TestFullDiskHoldsUpTheDecoderInBoundedMemory(t *testing.T) {
	const blockSize, blocks = 3 << 20, 30
	disk := newFillableDisk(t)
	p := produce(open(t, "data", Options{files: disk}), 1)
	p.small(1, 10)
	p.checkpoint(t)
	commits := p.commits
	disk.full.Store(true)
	var spilled atomic.Int64
	done := make(chan error)
	go func() {
		for range blocks {
			p.Spill(noise[:blockSize:blockSize])
			spilled.Add(1)
		}
		done <- p.Checkpoint(nil, p.lsn+step)()
	}()
	// Nothing can be had of a semaphore while someone waits for it.
	eventually(t, "the decoder waits", func() bool {
		return p.DiskFull() && !p.writer.toPack.room.TryAcquire(0) && !p.writer.toWrite.room.TryAcquire(0)
	})
	if held := spilled.Load() * blockSize; held > packQueueBytes+writeQueueBytes+largestTable {
		t.Errorf("%d bytes wait in memory", held)
	}
	p.Abandon()
	if err := <-done; !errors.Is(err, errAbandoned) {
		t.Errorf("the checkpoint gives %v", err)
	}
	wantFull(t, p.PutRecords(map[string][]byte{"a": {1}}, Durable))
	wantFull(t, p.Close())
	s := disk.reopen(t)
	if check(t, errors.Join(verifyFeed(s, origin, commits), verifyBlocks(s, nil))); s.Through() != p.lsn {
		t.Errorf("the feed ends at %s, want %s", s.Through(), p.lsn)
	}
}

func TestOpeningOnAFullDiskCanBeGivenUp(t *testing.T) {
	disk := newFillableDisk(t)
	check(t, open(t, "data", Options{files: disk}).Close())
	disk.full.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Open(ctx, "data", Options{files: disk})
	wantFull(t, err)
	disk.reopen(t)
}

// shortFile takes a few bytes at a time, as a disk does with its last room.
type shortFile struct {
	vfs.File
	written []byte
}

func (f *shortFile) Write(data []byte) (int, error) {
	n := min(len(data), 4)
	if f.written = append(f.written, data[:n]...); n < len(data) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestShortWriteGoesOnWhereItStopped(t *testing.T) {
	file := new(shortFile)
	if n, err := (&patientFile{file, new(patientFS)}).Write([]byte("0123456789")); n != 10 || err != nil || string(file.written) != "0123456789" {
		t.Errorf("wrote %d bytes, %q, %v", n, file.written, err)
	}
}
