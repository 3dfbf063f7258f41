package physical

import (
	"cmp"
	"context"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// scan reads records without decoding them, over a connection of its own.
type scan struct {
	layout   wal.Layout
	receiver *receiver
	keepOpen func() bool
	// received is the end of the WAL whose whole records have been visited.
	received pg.LSN
}

// openScan begins with the first record that starts at or after a segment's start, or at a record's.
func (s *walSource) openScan(ctx context.Context, host source.Host, start pg.LSN) (*scan, error) {
	id := s.Folder.Identity()
	layout, err := wal.LayoutOf(id.Major)
	if err != nil {
		return nil, err
	}
	stream, err := fromAnywhere{source: s, server: fromServer{host: host, id: id}}.open(ctx, start)
	if err != nil {
		return nil, err
	}
	reader := wal.NewReader(layout, id.Geometry, wal.Position{End: start})
	reader.SkipUnbegun()
	return &scan{layout: layout, receiver: startReceiver(stream, reader, nil), keepOpen: context.AfterFunc(ctx, stream.Close), received: start}, nil
}

// visitUpTo visits every record that ends at or before end, and maybe some more.
func (s *scan) visitUpTo(end pg.LSN, visit func(*wal.Record) error) (err error) {
	var record wal.Record
	for s.received < end && err == nil {
		a := <-s.receiver.full
		for i := 0; i < len(a.batch.Frames) && err == nil; i++ {
			record.Frame = a.batch.Frames[i]
			err = visit(&record)
		}
		s.received, err = a.received, cmp.Or(err, a.batch.Err, a.ended)
		s.receiver.release(a)
	}
	return err
}

func (s *scan) close() {
	s.keepOpen()
	s.receiver.stop()
}
