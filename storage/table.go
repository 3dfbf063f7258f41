package storage

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/walfeed/walfeed/internal/base/pagecache"
)

// tableWrite is how much of a table is written at once.
const tableWrite = 2 << 20

// tableFile is a Pebble Writable that makes few and large writes, each of whole pages.
type tableFile struct {
	file vfs.File
	// buffer is from [pagecache.NewBuffer].
	buffer []byte
	// cached says that the table is to stay in the page cache.
	cached bool
}

func (t *tableFile) Write(data []byte) (err error) {
	for len(data) > 0 && err == nil {
		fits := min(len(data), cap(t.buffer)-len(t.buffer))
		t.buffer, data = append(t.buffer, data[:fits]...), data[fits:]
		if len(t.buffer) == cap(t.buffer) {
			err = t.flush()
		}
	}
	return err
}

func (t *tableFile) flush() (err error) {
	if t.cached {
		_, err = t.file.Write(t.buffer)
	} else {
		err = pagecache.Bypass(t.file, t.buffer)
	}
	t.buffer = t.buffer[:0]
	return err
}

func (t *tableFile) Finish() error {
	err := t.flush()
	if err == nil {
		err = t.file.Sync()
	}
	return errors.Join(err, t.file.Close())
}

func (t *tableFile) Abort() { _ = t.file.Close() }
