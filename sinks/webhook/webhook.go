// Package webhook registers the sinks "http://…" and "https://…", which post batches of JSON Lines.
//
// One request is in flight at a time, and Commit returns only when the last has been answered with 2xx.
// So events arrive in order and at least once.
package webhook

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/walfeed/walfeed/sinks"
)

func init() {
	driver := sinks.Driver{New: newSink, Options: options}
	sinks.Register("http", driver)
	sinks.Register("https", driver)
}

type sink struct {
	settings
	source  sinks.Source
	encoder *sinks.Encoder
	client  *http.Client
	batch   []byte

	lsn sinks.LSN
	// seeks counts the moves backwards, and is the mark. It goes into each request's id, or else a
	// receiver would drop a replay as a repeat.
	seeks uint64
}

func newSink(config sinks.Config) (sinks.Sink, error) {
	settings, err := parseSettings(config)
	if err != nil {
		return nil, err
	}
	return &sink{settings: settings, source: config.Source, encoder: sinks.NewEncoder(config)}, nil
}

func (s *sink) Open(_ context.Context, saved sinks.Position) (sinks.Position, error) {
	s.lsn = saved.LSN
	s.seeks, _ = strconv.ParseUint(saved.Mark, 10, 64) // A new sink has no mark.
	return saved, s.makeClient()
}

// Check sends HEAD, which delivers nothing. Few receivers serve it, so any answer but a redirect will do.
func (s *sink) Check(ctx context.Context) error {
	if err := s.makeClient(); err != nil {
		return err
	}
	got, err := s.exchange(ctx, http.MethodHead, http.Header{}, nil)
	if err == nil && got.isRedirect() {
		return got.fault()
	}
	return err
}

func (s *sink) Write(ctx context.Context, events []sinks.Event) error {
	for i := range events {
		before := len(s.batch)
		var err error
		if s.batch, err = s.encoder.AppendLines(s.batch, &events[i]); err != nil {
			return err
		}
		if len(s.batch) > s.maxBatch && before > 0 {
			if err := s.flush(ctx, before); err != nil {
				return err
			}
		}
	}
	return nil
}

// flush sends the first n bytes of the batch. They are not reused, as net/http may read a body even
// after the answer has come.
func (s *sink) flush(ctx context.Context, n int) error {
	body := s.batch[:n]
	s.batch = s.batch[n:]
	return s.deliver(ctx, body)
}

// deliver halves a body that the receiver finds too large, and keeps later ones as small.
func (s *sink) deliver(ctx context.Context, body []byte) error {
	for len(body) > 0 {
		part := firstLines(body, s.maxBatch)
		err := s.post(ctx, part)
		switch {
		case errors.Is(err, errTooLarge) && len(firstLines(part, 0)) < len(part):
			s.maxBatch = len(part) / 2
		case err != nil:
			return err
		default:
			body = body[len(part):]
		}
	}
	return nil
}

// firstLines returns as many lines as fit the limit, and at least one.
func firstLines(text []byte, limit int) []byte {
	end := bytes.LastIndexByte(text[:min(limit, len(text))], '\n')
	if end < 0 {
		end = bytes.IndexByte(text, '\n')
	}
	return text[:end+1]
}

func (s *sink) Commit(ctx context.Context, at sinks.Position) (sinks.Position, error) {
	if err := s.flush(ctx, len(s.batch)); err != nil {
		return at, err
	}
	if at.LSN < s.lsn {
		s.seeks++
	}
	s.lsn, at.Mark = at.LSN, strconv.FormatUint(s.seeks, 10)
	return at, nil
}

func (s *sink) Close() error {
	if s.client != nil {
		s.client.CloseIdleConnections()
	}
	return nil
}
