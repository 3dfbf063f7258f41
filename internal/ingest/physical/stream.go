package physical

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"
	"time"

	"github.com/walfeed/walfeed/decoder"
	"github.com/walfeed/walfeed/internal/ingest"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// longestHold is how long a stream is kept open while standbys hold the decoder back. It goes unread meanwhile,
// which would hang the server's shutdown.
const longestHold = 1500 * time.Millisecond

// decodedStream takes one stream's WAL through the decoder.
type decodedStream struct {
	source   *walSource
	session  *source.Session
	receiver *receiver
	watchdog *ingest.Watchdog
	overlap  *overlap
	// keepOpen stops the context from closing the stream.
	keepOpen func() bool
	// received is the end of the WAL that the decoder has been given.
	received pg.LSN
	// heldAt, unless it is 0, is the end of the record for which the standbys took too long.
	heldAt pg.LSN
}

// openStream asks for the WAL that the decoder needs next, over the replica if there is one. The stream ends with ctx.
func (s *walSource) openStream(ctx context.Context, session *source.Session, replica *source.Replica) (*decodedStream, error) {
	id := s.Folder.Identity()
	d := &decodedStream{source: s, session: session}
	var reader *wal.Reader
	var printers *decoder.Printers
	_ = s.Pipeline.Use(func() error { // it cannot fail
		d.received = s.decoder.Position()
		nearby := d.received - min(pg.LSN(id.Geometry.Segment), d.received)
		d.overlap = newOverlap(s.decoder.Landmarks(), max(nearby, s.removedThrough+1), d.received)
		reader = s.decoder.NewReaderAt(d.overlap.start())
		if count := printerCount(); count > 0 {
			printers = s.decoder.NewPrinters(count)
		}
		return nil
	})
	from := fromAnywhere{source: s, server: fromServer{host: session.Host, id: id, replica: replica}, archiveFrom: d.received}
	stream, err := from.open(ctx, d.overlap.start())
	if err != nil {
		return nil, err
	}
	d.receiver, d.watchdog, d.keepOpen = startReceiver(stream, reader, printers), s.Watch(stream.Close), context.AfterFunc(ctx, stream.Close)
	return d, nil
}

// advance decodes and publishes what one read brings. Do not call it again after an error.
func (d *decodedStream) advance(ctx context.Context) error {
	d.watchdog.Pause()
	a := <-d.receiver.full
	d.watchdog.Resume()
	defer d.receiver.release(a)
	a.printed.Wait()
	s := d.source
	s.Gauges.ServerEnd.Raise(a.server)
	frames, err := d.overlap.skip(&a.batch)
	for err == nil && len(frames) > 0 && frames[len(frames)-1].End > s.Standbys.Flushed() {
		frames, err = d.decodeFlushed(ctx, frames, &a.printed)
	}
	if err != nil {
		return err
	}
	if err = d.decode(&wal.Batch{Frames: frames, Err: a.batch.Err}, &a.printed); err == nil {
		d.received = max(d.received, a.received)
	}
	s.Pipeline.Publish(d.received)
	return cmp.Or(err, a.ended)
}

func (d *decodedStream) decode(batch *wal.Batch, printed *decoder.Printed) error {
	return d.source.Pipeline.Use(func() error { return d.source.decoder.DecodePrinted(batch, printed) })
}

// decodeFlushed waits until the standbys have the first frame, decodes those that they have, and returns the rest.
func (d *decodedStream) decodeFlushed(ctx context.Context, frames []wal.Frame, printed *decoder.Printed) ([]wal.Frame, error) {
	s := d.source
	holding, cancel := context.WithTimeout(ctx, longestHold)
	defer cancel()
	d.watchdog.Pause()
	defer d.watchdog.Resume()
	if err := s.Standbys.Await(holding, d.session, frames[0].End, nil); err != nil {
		if holding.Err() != nil {
			d.heldAt = frames[0].End
		}
		return nil, err
	}
	d.watchdog.Resume()
	flushed := s.Standbys.Flushed()
	count := sort.Search(len(frames), func(i int) bool { return frames[i].End > flushed })
	err := d.decode(&wal.Batch{Frames: frames[:count]}, printed)
	s.Pipeline.Publish(0)
	return frames[count:], err
}

// end closes the stream, deals with what can be mended without one, and returns what the error that ended it means.
func (d *decodedStream) end(ctx context.Context, err error) error {
	err = d.watchdog.End(err)
	d.keepOpen()
	d.receiver.stop()
	s := d.source
	switch {
	case d.heldAt != 0 && ctx.Err() == nil:
		return cmp.Or(s.awaitStandbys(ctx, d.session, d.heldAt), ingest.ErrResume)
	case errors.Is(err, catalog.ErrUnknownPage):
		return s.recoverPages(ctx, d.session.Host, err)
	case !errors.Is(err, source.ErrWALRemoved):
		return err
	case !d.overlap.isPassed():
		s.removedThrough = d.overlap.start()
		return ingest.ErrResume
	}
	return s.explainRemoval(err)
}

// awaitStandbys is the long wait, which the status and the log tell of.
func (s *walSource) awaitStandbys(ctx context.Context, session *source.Session, lsn pg.LSN) error {
	var told string
	err := s.Standbys.Await(ctx, session, lsn, func(reason string) {
		if reason != told {
			told = reason
			s.Gauges.SetReason(reason)
			s.Log.Warn().Msg(reason)
		}
	})
	if err == nil && told != "" {
		s.Log.Info().Msg("the standbys have flushed the WAL that walfeed waited for")
	}
	return err
}

func (s *walSource) explainRemoval(err error) error {
	cause, remedy := err.Error(), "if an archive has that WAL, give --restore-command"
	if s.slotLoss != "" {
		cause = fmt.Sprintf("the slot %s was lost, %s, and %s", s.Folder.Identity().Slot, s.slotLoss, cause)
	}
	if s.RestoreCommand != "" {
		remedy = "mend the command or the archive, and run walfeed again"
	}
	return source.Refusal("%w: %s, so the changes after %s and up to the server's position, %s, cannot be had: %s; otherwise, %s",
		source.ErrHistory, cause, s.Pipeline.Decoded(), s.Gauges.ServerEnd.Load(), remedy, ingest.RemedyReset)
}
