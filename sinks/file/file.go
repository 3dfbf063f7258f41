// Package file registers the sink "file:PATH", which appends JSON Lines to a file exactly once.
//
// The file holds events and nothing else. Each commit syncs it and returns a mark: its length, and a
// checksum that recognises it. All before a saved mark is thus durable. What follows the mark was
// written in order and perhaps torn by a crash, so Open keeps its whole units up to the first tear,
// cuts the rest, and reads the position off the last lines kept. A unit is a transaction,
// a lone message, a copy, or a committed part of one.
//
// With the option rotate, the file is now and then closed under a numbered name, and begun anew.
package file

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walfeed/walfeed/internal/base/backoff"
	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/internal/lines"
)

func init() {
	sinks.Register("file", sinks.Driver{New: newSink, Options: []string{"rotate"}, Immediate: true})
}

type sink struct {
	name, path string
	format     sinks.Format
	limits     limits
	reporter   sinks.Reporter

	// mutex guards the rest against ageTimer and the appender's timer.
	mutex    sync.Mutex
	buffer   *lines.Buffer
	appender appender
	syncer   lines.Syncer
	file     *os.File

	// Offsets in the file: durable.offset <= whole <= end.
	durable mark  // as of the last sync
	whole   int64 // the end of the last whole unit that the file is known to have
	end     int64
	// awaited are the units after whole, which a burst has yet to write.
	awaited []wholeUnits
	// position is as of the last unit that was taken.
	position sinks.Position
	// unfinished counts the events after that, some of which may have no line.
	unfinished int

	// begun is when the file got its first line, and is zero while it has none.
	begun    time.Time
	ageTimer *time.Timer
	// pauses are between the tries of a rotation by age.
	pauses backoff.Backoff
	// failure is an error after which the offsets may not describe the file.
	failure error
}

// wholeUnits are some that follow each other.
type wholeUnits struct {
	end    int64
	events int
}

func newSink(config sinks.Config) (sinks.Sink, error) {
	path, err := parsePath(config.URL)
	if err != nil {
		return nil, err
	}
	s := &sink{
		name:     config.Name,
		path:     path,
		format:   cmp.Or(config.Format, sinks.FormatWalfeed),
		reporter: config.Reporter,
		buffer:   lines.NewBuffer(config),
		pauses:   backoff.Backoff{Shortest: 100 * time.Millisecond, Longest: 5 * time.Second},
	}
	s.appender.guard, s.appender.slackened = &s.mutex, func() { _ = s.flush() } // the appender keeps the error
	if text := config.Options["rotate"]; text != "" {
		s.limits, err = parseLimits(text)
	}
	return s, err
}

func parsePath(url string) (string, error) {
	_, path, _ := strings.Cut(url, ":")
	path, hasSlashes := strings.CutPrefix(path, "//")
	switch {
	case hasSlashes && !strings.HasPrefix(path, "/"):
		return "", errors.New("a file has no host: write file:PATH, as in file:feed.jsonl or file:/var/lib/feed.jsonl")
	case path == "":
		return "", errors.New("the file has no path: write file:PATH, as in file:feed.jsonl")
	}
	return path, nil
}

func (s *sink) Write(_ context.Context, events []sinks.Event) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(events) > 0 && s.failure == nil {
		events, s.failure = s.writeSome(events)
	}
	return s.failure
}

// writeSome writes at least one of the events, and returns the others.
func (s *sink) writeSome(events []sinks.Event) ([]sinks.Event, error) {
	chunk, err := s.encode(events)
	if err != nil {
		return nil, err
	}
	start := s.end
	for _, text := range append([][]byte{chunk.Text}, chunk.Large...) {
		size := s.end
		s.end += int64(len(text))
		if err := s.appender.write(s.file, size, text); err != nil {
			return nil, explain(err)
		}
	}
	s.syncer.Wrote(s.file, chunk.Len())
	if start == 0 && s.end > 0 {
		s.begun = time.Now()
		s.watchAge()
	}
	if completed := s.advance(events[:chunk.Events]); completed > 0 {
		s.awaited = append(s.awaited, wholeUnits{end: start + int64(chunk.Whole), events: completed})
	}
	s.acceptWritten()
	return events[chunk.Events:], s.rotateIfDue()
}

func (s *sink) encode(events []sinks.Event) (lines.Chunk, error) {
	if memory := s.appender.memory(); memory != nil {
		return s.buffer.EncodeInto(memory, events, s.room())
	}
	return s.buffer.Encode(events, s.room())
}

// advance moves the position past the units that the events complete, and counts their events.
func (s *sink) advance(events []sinks.Event) (completed int) {
	for i := range events {
		e := &events[i]
		s.unfinished++
		if !e.EndsUnit() {
			continue
		}
		completed, s.unfinished = completed+s.unfinished, 0
		if e.Copy != "" {
			s.position.Copy, s.position.Part = e.Copy, sinks.Part{}
		} else {
			s.position.LSN = e.LSN
		}
	}
	return completed
}

// acceptWritten reports the events of the units that have reached the file.
func (s *sink) acceptWritten() {
	count, events := 0, 0
	for ; count < len(s.awaited) && s.awaited[count].end <= s.end-s.appender.inFlight; count++ {
		s.whole, events = s.awaited[count].end, events+s.awaited[count].events
	}
	if s.awaited = slices.Delete(s.awaited, 0, count); events > 0 {
		s.reporter.Accepted(events)
	}
}

// TakesParts can resume a copy, since Open cuts off a part that was not committed.
func (s *sink) TakesParts(context.Context, *sinks.Table) (sinks.PartSupport, error) {
	return sinks.PartsWithFeed, nil
}

func (s *sink) Commit(_ context.Context, at sinks.Position) (sinks.Position, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.failure == nil {
		s.failure = s.commit(at)
	}
	at.Mark = s.durable.String()
	return at, s.failure
}

func (s *sink) commit(at sinks.Position) error {
	if err := s.sync(); err != nil {
		return err
	}
	s.position, s.unfinished = at, 0
	return s.rotateIfDue()
}

// sync makes all that was written durable.
func (s *sink) sync() error {
	if err := s.flush(); err != nil {
		return err
	}
	if err := s.checkUntouched(); err != nil {
		s.whole = s.end // The offsets no longer describe the file, so Close must not cut it.
		return err
	}
	if s.end == s.durable.offset {
		return nil
	}
	if err := s.syncer.Sync(s.file); err != nil {
		// The kernel reports a lost page once, and may go on showing it. Close cuts all that is in doubt.
		s.whole = s.durable.offset
		return explain(err)
	}
	s.whole = s.end
	return s.moveMark()
}

// flush waits for the writes of a burst.
func (s *sink) flush() error {
	err := s.appender.flush()
	s.acceptWritten()
	return explain(err)
}

// moveMark brings the durable mark to the file's end.
func (s *sink) moveMark() error {
	sum, err := checksum(s.file, s.end)
	if err != nil {
		return err
	}
	s.durable = mark{offset: s.end, checksum: sum, format: s.format, closed: s.durable.closed}
	if s.limits.age > 0 && s.end > 0 {
		s.durable.begun = s.begun.UnixMilli()
	}
	return nil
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
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.stopWatching()
	return s.closeFile()
}

func (s *sink) closeFile() error {
	if s.file == nil {
		return nil
	}
	_ = s.flush() // what it has lost is cut, and was never committed
	if s.syncer.Sync(s.file) != nil {
		s.whole = s.durable.offset // as in sync, since the next Open would not be told
	}
	file := s.file
	s.file = nil
	info, err := file.Stat()
	if err == nil && s.whole < info.Size() && info.Size() <= s.end {
		err = file.Truncate(s.whole)
	}
	return errors.Join(err, file.Close())
}
