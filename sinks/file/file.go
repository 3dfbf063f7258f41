// Package file registers the sink "file:PATH", which appends JSON Lines to a file exactly once.
//
// The file holds events and nothing else. Each commit syncs it and returns a mark: its length, and a
// checksum that recognises it. All before a saved mark is thus durable. What follows the mark was
// written in order and perhaps torn by a crash, so Open keeps its whole units up to the first tear,
// cuts the rest, and reads the position off the last lines kept.
package file

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/internal/lines"
)

func init() {
	sinks.Register("file", sinks.Driver{New: newSink, Immediate: true})
}

type sink struct {
	name, path string
	format     sinks.Format
	buffer     *lines.Buffer
	syncer     lines.Syncer
	file       *os.File

	// Offsets in the file: durable.offset <= whole <= end.
	durable mark  // as of the last sync
	whole   int64 // the end of the last whole unit
	end     int64
}

func newSink(config sinks.Config) (sinks.Sink, error) {
	_, path, _ := strings.Cut(config.URL, ":")
	if rest, found := strings.CutPrefix(path, "//"); found {
		if path = rest; !strings.HasPrefix(path, "/") {
			return nil, errors.New("a file has no host: write file:PATH, as in file:feed.jsonl or file:/var/lib/feed.jsonl")
		}
	}
	if path == "" {
		return nil, errors.New("the file has no path: write file:PATH, as in file:feed.jsonl")
	}
	format := config.Format
	if format == "" {
		format = sinks.FormatWalfeed
	}
	return &sink{name: config.Name, path: path, format: format, buffer: lines.NewBuffer(config)}, nil
}

func (s *sink) Open(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	var from mark
	if !saved.IsZero() {
		var err error
		if from, err = parseMark(saved.Mark); err != nil {
			return sinks.Position{}, s.refuse("is not where this sink has been writing")
		}
	}
	file, err := s.openLocked(ctx, from.offset == 0)
	if err != nil {
		return sinks.Position{}, err
	}
	at, err := s.recover(ctx, file, from, saved)
	if err != nil {
		return sinks.Position{}, errors.Join(err, file.Close())
	}
	s.file = file
	return at, nil
}

// recover changes the file only once it knows all of it to be this sink's.
func (s *sink) recover(ctx context.Context, file *os.File, from mark, saved sinks.Position) (sinks.Position, error) {
	info, err := file.Stat()
	if err != nil {
		return saved, err
	}
	if saved.IsZero() && info.Size() > 0 {
		return saved, sinks.Halt(fmt.Errorf("%s is not empty, and this data folder has no record of writing it: move it away, or choose another path", s.path))
	}
	if err := s.verify(file, info.Size(), from); err != nil {
		return saved, err
	}
	kept := tail{format: s.format, end: from.offset, position: saved}
	if err := kept.scan(ctx, file, info.Size()); err != nil {
		if foreign := (foreignError{}); errors.As(err, &foreign) {
			err = s.refuse("has content at byte %d that this sink did not write", foreign.offset)
		}
		return saved, err
	}
	if kept.end < info.Size() {
		if err := file.Truncate(kept.end); err != nil {
			return saved, err
		}
	}
	if err := syncWithFolder(file, kept.end == 0); err != nil {
		return saved, err
	}
	s.whole, s.end = kept.end, kept.end
	if s.durable, err = markAt(file, kept.end, s.format); err != nil || saved.IsZero() {
		return saved, err
	}
	kept.position.Mark = s.durable.String()
	return kept.position, nil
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
	got, err := markAt(file, want.offset, s.format)
	if err == nil && got != want {
		return s.refuse("was replaced or edited: its first %d bytes are not those that were written to it", want.offset)
	}
	return err
}

func (s *sink) refuse(fault string, args ...any) error {
	return sinks.Halt(fmt.Errorf("%s %s: restore the file, or start over with `walfeed sink remove %s` and an empty one",
		s.path, fmt.Sprintf(fault, args...), s.name))
}

func (s *sink) Write(_ context.Context, events []sinks.Event) error {
	for len(events) > 0 {
		text, whole, rest, err := s.buffer.Encode(events)
		if err != nil {
			return err
		}
		start := s.end
		s.end += int64(len(text))
		if _, err := s.file.Write(text); err != nil {
			return explain(err)
		}
		if whole > 0 {
			s.whole = start + int64(whole)
		}
		s.syncer.Wrote(s.file, len(text))
		events = rest
	}
	return nil
}

func (s *sink) Commit(_ context.Context, at sinks.Position) (sinks.Position, error) {
	if err := s.checkUntouched(); err != nil {
		s.whole = s.end // The offsets no longer describe the file, so Close must not cut it.
		return at, err
	}
	if s.end > s.durable.offset {
		if err := s.syncer.Sync(s.file); err != nil {
			// The kernel reports a lost page once, and may go on showing it. Close cuts all that is in doubt.
			s.whole = s.durable.offset
			return at, explain(err)
		}
		synced, err := markAt(s.file, s.end, s.format)
		if err != nil {
			return at, err
		}
		s.durable, s.whole = synced, s.end
	}
	at.Mark = s.durable.String()
	return at, nil
}

// checkUntouched keeps the position from passing events that went to a rotated or deleted file.
func (s *sink) checkUntouched() error {
	open, err := s.file.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(s.path)
	switch {
	case errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(open, named):
		return s.refuse("was moved, deleted or replaced while in use")
	case open.Size() != s.end:
		return s.refuse("was truncated or added to while in use: it has %d bytes, and %d were written to it", open.Size(), s.end)
	}
	return err
}

// Close cuts an unfinished unit, so that a stopped walfeed leaves a file that ends whole.
func (s *sink) Close() error {
	if s.file == nil {
		return nil
	}
	file := s.file
	s.file = nil
	info, err := file.Stat()
	if err == nil && s.whole < info.Size() && info.Size() <= s.end {
		err = file.Truncate(s.whole)
	}
	return errors.Join(err, file.Close())
}
