package lines

import (
	"cmp"
	"os"

	"github.com/walfeed/walfeed/internal/base/pagecache"
)

const (
	// earlySize is how much may be written before a sync is begun beside the writes.
	earlySize = 16 << 20
	// In a burst, the file stays cached for keptCached bytes at each end. Pages that were still
	// on their way to the disk are tried again for as long as they are within dropWindow of the end.
	keptCached = 8 << 20
	dropWindow = 256 << 20
)

// Syncer makes a regular file durable. In a burst it syncs beside the writes, so that a commit has little left to
// wait for. Starting writeback would not do, since a disk with a cache puts off its work until it is told to flush.
type Syncer struct {
	// unsynced counts the bytes written since the last sync began.
	unsynced int
	// dirty says that some have been written since Sync. An early sync may begin before the last of them reach the file.
	dirty bool
	// early gives the outcome of the sync that was begun beside the writes, if that has not been taken.
	early chan error
	// failure is kept for Sync, because the kernel reports a lost page only once.
	failure error
}

// Wrote notes that n more bytes are in the file, or will be before Sync is called.
func (s *Syncer) Wrote(file *os.File, n int) {
	s.unsynced, s.dirty = s.unsynced+n, s.dirty || n > 0
	if running := s.early != nil && len(s.early) == 0; s.unsynced < earlySize || running {
		return
	}
	s.Wait()
	outcome := make(chan error, 1)
	s.early, s.unsynced = outcome, 0
	go func() {
		err := syncData(file)
		uncache(file)
		outcome <- err
	}()
}

// Wait returns once the file is no longer in use, and may be closed.
func (s *Syncer) Wait() {
	if s.early != nil {
		s.failure, s.early = cmp.Or(s.failure, <-s.early), nil
	}
}

// Sync returns once all that was written is on disk.
func (s *Syncer) Sync(file *os.File) error {
	var err error
	if s.dirty {
		err = syncData(file)
	}
	s.Wait()
	s.unsynced, s.dirty, s.failure = 0, false, cmp.Or(s.failure, err)
	return s.failure
}

func uncache(file *os.File) {
	if info, err := file.Stat(); err == nil && info.Size() > 2*keptCached {
		from := max(keptCached, info.Size()-dropWindow)
		pagecache.Drop(file.Fd(), from, info.Size()-keptCached-from)
	}
}
