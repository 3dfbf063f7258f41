package file

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/walfeed/walfeed/sinks"
)

// checkpoint is the last durable point that the sink knows of: the saved position, or a later rotation.
type checkpoint struct {
	position sinks.Position
	mark     mark
	// closing is the mark at the last part's end, if that part may still have the file's name.
	closing *mark
}

func (s *sink) findCheckpoint(saved sinks.Position) (checkpoint, error) {
	from := checkpoint{position: saved}
	last, err := s.readNote()
	if err != nil {
		return from, err
	}
	if saved.IsZero() {
		if last != nil {
			from.mark.closed = last.end.closed + 1 // The earlier parts may have been shipped under their names.
		}
		return from, nil
	}
	from.mark, err = parseMark(saved.Mark)
	switch {
	case err != nil:
		return from, s.refuse("is not where this sink has been writing")
	case last == nil && from.mark.closed > 0 && from.mark.offset == 0:
		return from, sinks.Halt(fmt.Errorf("%s is missing, so it is not known what the closed parts hold: restore it, or start over with `walfeed sink remove %s`",
			notePath(s.path), s.name))
	case last == nil || last.end.closed < from.mark.closed:
		return from, nil
	}
	// With nothing written in between, the saved position is as good as the note's, and an operator may have mended it.
	if !from.mark.sameContent(last.end) {
		from.position = last.position
	}
	from.mark, from.closing = mark{format: last.end.format, closed: last.end.closed + 1}, &last.end
	return from, nil
}

// isClosing reports whether the file is the last part, which a crash has kept from getting its name.
func (from checkpoint) isClosing(file *os.File, size int64) (bool, error) {
	if from.closing == nil || size != from.closing.offset {
		return false, nil
	}
	sum, err := checksum(file, size)
	return sum == from.closing.checksum, err
}

func (s *sink) Open(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.open(ctx, saved)
}

func (s *sink) open(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	at, err := s.resume(ctx, saved)
	if err != nil && s.file != nil {
		err = errors.Join(err, s.file.Close())
		s.file = nil
	}
	if err != nil {
		return sinks.Position{}, err
	}
	s.watchAge()
	return at, nil
}

func (s *sink) resume(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	from, err := s.findCheckpoint(saved)
	if err != nil {
		return saved, err
	}
	s.file, err = s.openLocked(ctx, from.mark.offset == 0)
	if err != nil {
		return saved, err
	}
	// The lock's last holder may have rotated while this sink waited.
	from, err = s.findCheckpoint(saved)
	if err != nil {
		return saved, err
	}
	info, err := s.file.Stat()
	if err != nil {
		return saved, err
	}
	size := info.Size()
	closing, err := s.inspect(s.file, size, from)
	if err != nil {
		return saved, err
	}
	if closing {
		if err := s.closePart(from.mark.closed); err != nil {
			return saved, err
		}
		size = 0
	}
	return s.recover(ctx, size, from)
}

// inspect refuses a file that is not as the checkpoint left it, and reports whether it is a part that is being closed.
func (s *sink) inspect(file *os.File, size int64, from checkpoint) (closing bool, err error) {
	closing, err = from.isClosing(file, size)
	switch {
	case err != nil:
		return false, err
	case closing:
		return true, s.checkRotatable(from.closing.closed)
	case from.position.IsZero() && size > 0:
		return false, sinks.Halt(fmt.Errorf("%s is not empty, and this data folder has no record of writing it: move it away, or choose another path", s.path))
	}
	if s.limits != (limits{}) {
		if err := s.checkRotatable(from.mark.closed); err != nil {
			return false, err
		}
	}
	return false, s.verify(file, size, from.mark)
}

func (s *sink) verify(file *os.File, size int64, want mark) error {
	if want.offset == 0 {
		return nil
	}
	if want.format != s.format {
		return sinks.Halt(fmt.Errorf("%s is in the format %s, not %s: change the format back, or choose another path", s.path, want.format, s.format))
	}
	if size < want.offset {
		return s.refuse("was truncated or replaced: it has %d bytes, and %d were written to it", size, want.offset)
	}
	sum, err := checksum(file, want.offset)
	if err == nil && sum != want.checksum {
		return s.refuse("was replaced or edited: its first %d bytes are not those that were written to it", want.offset)
	}
	return err
}

// recover keeps the whole units after the checkpoint. It changes the file only once it knows all of it to be this sink's.
func (s *sink) recover(ctx context.Context, size int64, from checkpoint) (sinks.Position, error) {
	kept := tail{format: s.format, end: from.mark.offset, position: from.position}
	if err := kept.scan(ctx, s.file, size); err != nil {
		if foreign, is := errors.AsType[foreignError](err); is {
			err = s.refuse("has content at byte %d that this sink did not write", foreign.offset)
		}
		return sinks.Position{}, err
	}
	if kept.end < size {
		if err := s.file.Truncate(kept.end); err != nil {
			return sinks.Position{}, err
		}
	}
	if err := syncWithFolder(s.file, kept.end == 0); err != nil {
		// The next try would not be told of a lost page, and would find its lines in the cache.
		return sinks.Position{}, errors.Join(err, s.file.Truncate(from.mark.offset))
	}
	s.whole, s.end, s.position, s.durable = kept.end, kept.end, kept.position, from.mark
	if from.mark.begun != 0 {
		s.begun = time.UnixMilli(from.mark.begun)
	} else if s.end > 0 {
		s.begun = time.Now()
	}
	if err := s.moveMark(); err != nil || s.position.IsZero() {
		return sinks.Position{}, err
	}
	s.position.Mark = s.durable.String()
	return s.position, nil
}

// CheckResume refuses what Open would, short of reading the lines after the saved mark.
func (s *sink) CheckResume(ctx context.Context, saved sinks.Position) error {
	if err := s.Check(ctx); err != nil {
		return err
	}
	from, err := s.findCheckpoint(saved)
	if err != nil {
		return err
	}
	file, err := os.Open(s.path)
	if errors.Is(err, os.ErrNotExist) {
		if from.mark.offset > 0 {
			return s.refuse("is missing")
		}
		_, err = s.inspect(nil, 0, from)
		return err
	} else if err != nil {
		return explain(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		_, err = s.inspect(file, info.Size(), from)
	}
	return err
}

func (s *sink) refuse(fault string, args ...any) error {
	return sinks.Halt(fmt.Errorf("%s %s: restore the file, or start over with `walfeed sink remove %s` and an empty one",
		s.path, fmt.Sprintf(fault, args...), s.name))
}
