package storage

import (
	"errors"
	"iter"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/walfeed/walfeed/internal/base/pagecache"
)

// tableWrite is how much of a table is written at once.
const tableWrite = 2 << 20

// ingestTable adds keys, which come in order, to the database as one table. That is atomic and durable.
// blockSize is Pebble's, and cached says that the table is to stay in the page cache.
func (s *Store) ingestTable(blockSize int, cached bool, content iter.Seq2[[]byte, []byte]) error {
	w, path := &s.writer, s.files.PathJoin(s.dir, databaseDir, incomingFile)
	file, err := s.files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return s.explain(err)
	}
	if w.tableBuffer == nil {
		w.tableBuffer = pagecache.NewBuffer(tableWrite)
	}
	options := s.pebble.MakeWriterOptions(0, pebbleFormat.MaxTableFormat())
	options.BlockSize = blockSize
	table := sstable.NewWriter(&tableFile{file: file, buffer: w.tableBuffer, cached: cached}, options)
	for key, value := range content {
		if err = table.Set(key, value); err != nil {
			break
		}
	}
	if err = errors.Join(err, table.Close()); err == nil {
		err = s.db.Ingest(s.closing, []string{path})
	}
	if err != nil {
		return s.explain(err)
	}
	return nil
}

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
