package service

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/walfeed/walfeed/internal/source"
)

// longestBlock is how long the stream may go unread. A client that stops reading hangs the server's shutdown.
const longestBlock = 2 * time.Second

// watchedStream is a stream that closes itself when its reader does anything but read for too long.
type watchedStream struct {
	*source.Stream
	follower *follower
	watchdog *time.Timer
	unwatch  func() bool
	// stalled says that the watchdog has closed it.
	stalled atomic.Bool
}

// openStream asks for the WAL that the decoder needs next. The stream ends with ctx.
func (f *follower) openStream(ctx context.Context, replica *source.Replica) (*watchedStream, error) {
	f.decoding.Lock()
	start := f.decoder.Rewind()
	f.decoding.Unlock()
	stream, err := replica.Stream(ctx, start)
	if err != nil {
		return nil, err
	}
	s := &watchedStream{Stream: stream, follower: f, unwatch: context.AfterFunc(ctx, stream.Close)}
	s.watchdog = time.AfterFunc(longestBlock, func() {
		stream.Close()
		f.setReason("the data folder does not keep up")
		s.stalled.Store(true)
	})
	return s, nil
}

// advance decodes and publishes what one read brings. The watchdog rests only while that read waits.
func (s *watchedStream) advance() error {
	s.watchdog.Stop()
	err := s.Await()
	s.watchdog.Reset(longestBlock)
	if err == nil {
		err = s.Take(s.follower.decode)
	}
	s.follower.publish(s.Stream)
	return err
}

// end closes the stream, and returns what the error that ended it means.
func (s *watchedStream) end(err error) error {
	s.watchdog.Stop()
	s.unwatch()
	s.Close()
	if !isFatal(err) && s.stalled.Load() {
		return errResume
	}
	return err
}
