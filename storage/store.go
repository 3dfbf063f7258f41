// Package storage keeps the data folder: the feed, spilled blocks, the decoder's checkpoint and small records, in Pebble.
//
// The checkpoint is the only commit point. Blocks are written before it, under ids that only grow; one synced write then
// stores the decoder's state, the index entries of the blocks sealed so far, and the next id. Opening deletes the blocks
// from that id on, and decoding makes them again. A block that the last checkpoint refers to is deleted only with the next.
//
// Readers do not wait for any of this: they are served from memory until a block is on disk, and for a while after.
//
//	b id     the block, packed
//	f lsn    the index entry of the feed block whose last commit ends at lsn
//	h lsn    how to undo a checkpoint, back to the one at lsn
//	m        the summary
//	c name   an entry of the checkpoint
//	r name   a record
package storage

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/walfeed/walfeed/internal/feed/stored"
)

const (
	prefixBlock      = 'b'
	prefixCheckpoint = 'c'
	prefixIndex      = 'f'
	prefixSummary    = 'm'
	prefixRecord     = 'r'

	// pebbleFormat is pinned, so that a newer Pebble does not upgrade a folder unasked.
	pebbleFormat = pebble.FormatTableFormatV6
)

// Options are the settings of a store.
type Options struct {
	// Create allows starting in a folder that is missing or empty.
	Create bool
	// ReadOnly leaves the folder as it is, also in an earlier format or on a full disk. It is still locked.
	ReadOnly bool
	// Retain is how many bytes of the feed to keep, and Cache how many of its latest to keep in memory.
	Retain, Cache int64
	// RetainFor, if set, is how long a block is kept after it was stored.
	RetainFor time.Duration
	// RowsMemory is what the store of whole rows may use, in bytes.
	RowsMemory int64
	Log        zerolog.Logger
	// OnDiskFull, if set, is called when a write begins to wait for room. That can be within Open, once the folder is locked.
	OnDiskFull func()

	files vfs.FS
}

// ErrInUse says that another process has the data folder open.
var ErrInUse = errors.New("is in use by another walfeed")

// Store is an open data folder. Spill, Discard, Tail, Extend, Publish and Checkpoint are for the one
// decoder, which must not call them at the same time; all other methods are for any goroutine.
type Store struct {
	dir     string
	options Options
	files   *patientFS
	db      *database
	pebble  *pebble.Options

	appender appender
	shared   shared
	writer   writer
	undo     undoLog

	excluded excluded
	// rows is nil in a folder without whole rows, and newCompleter while nobody completes them.
	rows         atomic.Pointer[Rows]
	newCompleter func() stored.Stage

	// closing ends every wait for the disk.
	closing    context.Context
	beginClose context.CancelFunc
	workers    sync.WaitGroup
	// using is read-locked around each use of db outside the workers, since Pebble panics when it is used after Close.
	using  sync.RWMutex
	closed bool
}

// Open locks and opens a data folder. While ctx lasts, it waits for room on a full disk.
func Open(ctx context.Context, dir string, options Options) (*Store, error) {
	if options.files == nil {
		options.files = vfs.Default
		if err := checkOwner(dir); err != nil {
			return nil, err
		}
	}
	err := inspect(options.files, dir)
	if errors.Is(err, ErrNoData) && options.Create {
		err = create(options.files, dir)
	}
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, options: options}
	s.files = &patientFS{FS: options.files, dir: dir, log: options.Log, makeRoom: s.spendReserve, onWait: options.OnDiskFull}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	s.pebble = s.pebbleOptions()
	s.shared.completed.Store(noLimit)
	opened, ended := make(chan error, 1), make(chan struct{})
	go func() {
		opened <- s.open()
		close(ended)
	}()
	if err := s.unlessStuck(ctx, opened); err != nil {
		go func() {
			<-ended // which it may yet do well, once the disk has room
			_ = s.Close()
		}()
		return nil, err
	}
	return s, nil
}

func (s *Store) open() (err error) {
	s.closed = true
	if s.db, err = readDatabase(s.files, s.files.PathJoin(s.dir, databaseDir), s.pebble); err != nil {
		return s.explain(err)
	}
	if err = s.verify(); err == nil && !s.options.ReadOnly {
		err = s.openForWriting()
	}
	if err != nil {
		return errors.Join(s.explain(err), s.closeRows(), s.db.close())
	}
	s.closed = false
	s.startWorkers()
	return nil
}

// verify reads all but the blocks, which may be many gigabytes and are checked as they are served.
func (s *Store) verify() error {
	switch {
	case s.db.DB == nil && s.options.ReadOnly:
		return ErrNoData
	case s.db.DB == nil:
		return nil
	}
	if err := s.db.readAll([]byte{prefixBlock + 1}); err != nil {
		return err
	}
	if err := s.readRows(); err != nil {
		return err
	}
	return s.load()
}

func (s *Store) openForWriting() error {
	// This comes first, since on a full disk it may be all the room there is.
	if err := s.files.Remove(s.files.PathJoin(s.dir, databaseDir, incomingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := upgradeFormat(s.files, s.dir); err != nil {
		return err
	}
	if err := s.db.openForWriting(); err != nil {
		return err
	}
	if err := s.recover(); err != nil {
		return err
	}
	s.keepReserve()
	return nil
}

func (s *Store) commonOptions() *pebble.Options {
	seldom := s.options.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Hour})
	return &pebble.Options{
		FormatMajorVersion: pebbleFormat, Logger: pebbleLog{dir: s.dir, log: s.options.Log, seldom: seldom},
		EventListener: &pebble.EventListener{
			// The read that meets the damage fails with an error of its own.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
		},
	}
}

func (s *Store) pebbleOptions() *pebble.Options {
	options := s.commonOptions()
	options.CacheSize, options.MemTableSize = 4<<20, 8<<20
	// Tables that cannot be merged with a damaged one pile up, and that must not stop the writes.
	options.L0StopWritesThreshold = 1 << 20
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.SpanPolicyFunc = endOfTable
	options.EnsureDefaults()
	return options
}

// isDamage tells bytes that are wrong from a disk that fails for now.
func isDamage(err error) bool {
	foundByPebble := pebble.IsCorruptionError(err) || errors.Is(err, pebble.ErrNotFound)
	return foundByPebble || errors.Is(err, errChecksum) || errors.Is(err, errMalformed) || errors.As(err, new(damageError))
}

// use runs work unless the database is closed.
func (s *Store) use(work func() error) error {
	s.using.RLock()
	defer s.using.RUnlock()
	if s.closed {
		return errAbandoned
	}
	return work()
}

// useUnlessStuck is use for work that writes.
func (s *Store) useUnlessStuck(work func() error) error {
	done := make(chan error, 1)
	go func() { done <- s.use(work) }()
	return s.unlessStuck(s.closing, done)
}

func (s *Store) explain(err error) error {
	switch {
	case isDamage(err):
		return damaged(s.dir, err)
	case errors.Is(err, ErrInUse):
		return fmt.Errorf("the data folder %s %w: stop that one, or give this one its own --data-dir and --slot", s.dir, ErrInUse)
	case errors.Is(err, ErrNoData):
		return noData(s.dir)
	}
	return fmt.Errorf("the data folder %s: %w", s.dir, err)
}

// Abandon makes every call that waits for the disk give up. No checkpoint is written after it.
func (s *Store) Abandon() { s.beginClose() }

// Close drops what no checkpoint covers, and unlocks the folder. On a full disk it leaves that to the process's end.
func (s *Store) Close() error {
	s.beginClose()
	closed := make(chan error, 1)
	go func() {
		s.workers.Wait()
		s.using.Lock()
		defer s.using.Unlock()
		var err error
		if !s.closed {
			s.closed, err = true, errors.Join(s.closeRows(), s.db.close())
		}
		closed <- err
	}()
	return s.unlessStuck(s.closing, closed)
}

// unlessStuck waits for the result of disk work, but gives up once ctx has ended while the disk is full.
func (s *Store) unlessStuck(ctx context.Context, result <-chan error) error {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case err := <-result:
			return err
		case <-tick.C:
			if ctx.Err() != nil && s.DiskFull() {
				return fmt.Errorf("the disk of the data folder %s is full: make room; the next run goes on from the last checkpoint", s.dir)
			}
		}
	}
}

// DiskFull reports whether a write is waiting for room on the disk.
func (s *Store) DiskFull() bool { return s.files.waiting.Load() > 0 }

func numberKey[T ~uint64](prefix byte, n T) []byte {
	return binary.BigEndian.AppendUint64([]byte{prefix}, uint64(n))
}

func nameKey(prefix byte, name string) []byte { return append([]byte{prefix}, name...) }

// scan returns the entries under a prefix whose names start as given.
func (s *Store) scan(prefix byte, start string) (map[string][]byte, error) {
	lower := nameKey(prefix, start)
	entries := map[string][]byte{}
	err := s.use(func() error {
		iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: []byte{prefix + 1}})
		if err != nil {
			return err
		}
		for iterator.First(); iterator.Valid() && bytes.HasPrefix(iterator.Key(), lower); iterator.Next() {
			entries[string(iterator.Key()[1:])] = append([]byte{}, iterator.Value()...)
		}
		return iterator.Close()
	})
	if err != nil {
		return nil, s.explain(err)
	}
	return entries, nil
}

// LastCheckpoint returns the entries of all checkpoints so far, and none before the first.
func (s *Store) LastCheckpoint() (map[string][]byte, error) { return s.scan(prefixCheckpoint, "") }

// Records returns the records whose names start as given.
func (s *Store) Records(start string) (map[string][]byte, error) { return s.scan(prefixRecord, start) }

// Durability says whether a write must outlast a crash before it returns.
type Durability bool

// An Eventual write is durable at the latest with the next checkpoint, and never after a later write.
const (
	Eventual Durability = false
	Durable  Durability = true
)

// PutRecords writes records atomically. A nil value deletes one.
func (s *Store) PutRecords(records map[string][]byte, durability Durability) error {
	return s.useUnlessStuck(func() error {
		batch := s.db.NewBatch()
		putAll(batch, prefixRecord, records)
		return s.commit(batch, durability)
	})
}

// putAll adds entries to a batch, which cannot fail as the batch has no index.
func putAll(batch *pebble.Batch, prefix byte, entries map[string][]byte) {
	for name, value := range entries {
		if value == nil {
			_ = batch.Delete(nameKey(prefix, name), nil)
		} else {
			_ = batch.Set(nameKey(prefix, name), value, nil)
		}
	}
}

func (s *Store) commit(batch *pebble.Batch, durability Durability) error {
	if err := errors.Join(batch.Commit(&pebble.WriteOptions{Sync: bool(durability)}), batch.Close()); err != nil {
		return s.explain(err)
	}
	return nil
}

type pebbleLog struct {
	dir string
	log zerolog.Logger
	// seldom is for work that Pebble tries again and again.
	seldom zerolog.Logger
}

func (l pebbleLog) Infof(format string, args ...any) { l.log.Trace().Msgf(format, args...) }

func (l pebbleLog) Errorf(format string, args ...any) {
	l.seldom.Warn().Msgf("the data folder %s: %s", l.dir, fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble no longer knows what is on the disk.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.log.Error().Msgf("the data folder %s has failed: %s; mend the disk, and the next run goes on from the last checkpoint", l.dir, fmt.Sprintf(format, args...))
	os.Exit(1)
}
