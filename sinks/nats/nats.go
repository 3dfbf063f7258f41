// Package nats registers the sink "nats://HOST:PORT/PREFIX", which publishes to a JetStream stream.
//
// Each message names the one before it, and the server stores it only if that is the stream's last. So
// however many are in flight, the stream holds a prefix of the feed with no gap. Each also carries the
// position that it completes, so the last message alone says where to resume, even within a transaction.
// A commit with no events publishes nothing: the saved position stands as long as the stream still ends
// where its mark says.
package nats

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/walfeed/walfeed/sinks"
)

func init() {
	sinks.Register("nats", sinks.Driver{New: newSink, Options: options, Immediate: true})
}

const (
	positionHeader = "Walfeed-Position"
	cursorHeader   = "Walfeed-Cursor"
)

type sink struct {
	settings
	name     string
	encoder  *sinks.Encoder
	subjects subjects
	link     link
	chain    chain

	// These describe the stream as it will be once all in flight is stored.
	position     sinks.Position
	positionText string
	cursor       cursor

	scratch []byte
}

func newSink(config sinks.Config) (sinks.Sink, error) {
	settings, err := parseSettings(config)
	if err != nil {
		return nil, err
	}
	s := &sink{settings: settings, name: config.Name, subjects: subjects{prefix: settings.prefix}}
	config.Name = settings.prefix // Debezium names a source after its topics' prefix.
	s.encoder = sinks.NewEncoder(config)
	return s, nil
}

func (s *sink) Check(ctx context.Context) error {
	defer s.link.watch(ctx)()
	if err := s.link.connect(ctx, &s.settings); err != nil {
		return err
	}
	stream, err := s.findStream(ctx)
	if err == nil && stream != nil {
		_, err = s.lastMessage(ctx, stream)
	}
	return s.link.explain(err)
}

func (s *sink) Open(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	defer s.link.watch(ctx)()
	if err := s.link.connect(ctx, &s.settings); err != nil {
		return sinks.Position{}, err
	}
	at, err := s.resume(ctx, saved)
	if err != nil {
		return sinks.Position{}, s.link.explain(err)
	}
	if s.moveTo(at); !at.IsZero() {
		at.Mark = mark{s.chain.sequence, s.cursor}.String()
	}
	return at, nil
}

func (s *sink) resume(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	known, err := parseMark(saved.Mark)
	if err != nil && !saved.IsZero() {
		return saved, s.lost("is not where this sink has been writing")
	}
	stream, err := s.findStream(ctx)
	if err == nil && stream == nil {
		if known.sequence > 0 {
			return saved, s.lost("is gone")
		}
		stream, err = s.createStream(ctx)
	}
	if err != nil {
		return saved, err
	}
	// The end is read first. If a message lands after that, the chain breaks at once, and Open runs again.
	end := stream.CachedInfo().State.LastSeq
	s.chain = chain{link: &s.link, sequence: end, replicated: stream.CachedInfo().Config.Replicas > 1}
	last, err := s.lastMessage(ctx, stream)
	switch {
	case err != nil:
		return saved, err
	case last != nil && last.sequence > end:
		return saved, errContended
	case last != nil && (last.sequence > known.sequence || end < known.sequence):
		// The stream is ahead of what was saved, or its server has lost the end of it.
		s.cursor = last.cursor
		return last.position, nil
	case end < known.sequence:
		return saved, s.lost("was deleted and made anew")
	case saved.IsZero():
		s.cursor = cursor{round: end} // An emptied stream still remembers its ids.
	default:
		s.cursor = known.cursor
	}
	return saved, nil
}

func (s *sink) lost(fault string) error {
	return sinks.Halt(fmt.Errorf("the stream for %s.> %s: restore it, or start over with `walfeed sink remove %s`", s.prefix, fault, s.name))
}

func (s *sink) moveTo(at sinks.Position) {
	at.Mark = ""
	s.position, s.positionText = at, at.Encode()
}

func (s *sink) Write(ctx context.Context, events []sinks.Event) error {
	defer s.link.watch(ctx)()
	for i := range events {
		// The Commit that says so publishes nothing, and the copy may be long in coming.
		if change := events[i].Change; change != nil && change.Recopied {
			s.position.Syncing = true
			s.moveTo(s.position)
		}
		if s.cursor.has(&events[i]) {
			continue
		}
		if err := s.publish(ctx, &events[i]); err != nil {
			return s.link.explain(err)
		}
	}
	return nil
}

func (s *sink) publish(ctx context.Context, e *sinks.Event) error {
	records, err := s.encoder.Records(e)
	if err != nil {
		return err
	}
	// JetStream does not compact by key, so tombstones would mean nothing.
	records = slices.DeleteFunc(records, func(r sinks.Record) bool { return r.Value == nil })
	s.cursor.enter(e)
	var part uint64
	if e.Copy == "" {
		part = s.cursor.parts
	}
	if part >= uint64(len(records)) {
		s.pass(e)
	}
	for ; part < uint64(len(records)); part++ {
		if part+1 == uint64(len(records)) {
			s.pass(e)
		} else if e.Copy == "" {
			s.cursor.parts++
		}
		s.scratch = messageID(s.scratch[:0], e, part, s.cursor.round)
		id := string(s.scratch)
		s.scratch = s.cursor.appendText(s.scratch[:0])
		header := nats.Header{positionHeader: {s.positionText}, cursorHeader: {string(s.scratch)}}
		if err := s.chain.add(ctx, id, &nats.Msg{Subject: s.subjects.of(e), Header: header, Data: records[part].Value}); err != nil {
			return err
		}
	}
	return nil
}

func (s *sink) pass(e *sinks.Event) {
	if s.cursor.pass(e); !e.EndsUnit() {
		return
	}
	at := s.position
	if e.Copy != "" {
		at.Copy = e.Copy
	} else {
		at.LSN = e.LSN
	}
	s.moveTo(at)
}

func (s *sink) Commit(ctx context.Context, at sinks.Position) (sinks.Position, error) {
	defer s.link.watch(ctx)()
	if err := s.chain.drain(ctx); err != nil {
		return at, s.link.explain(err)
	}
	// After a failover, another transaction may end where the unfinished one did.
	inDoubt := at.Timeline != s.position.Timeline && s.cursor.lsn > at.LSN
	if at.LSN < s.position.LSN || inDoubt {
		// No earlier round can have this number, unless nothing was published in it.
		s.cursor = cursor{round: s.chain.sequence}
	} else if at.LSN >= s.cursor.lsn {
		s.cursor.progress = progress{}
	}
	s.moveTo(at)
	at.Mark = mark{s.chain.sequence, s.cursor}.String()
	return at, nil
}

// closePatience is a variable for tests.
var closePatience = time.Second

// Close gives what is in flight a moment to land, or it would break the next sink's chain and cost a retry.
func (s *sink) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	_ = s.chain.drain(ctx)
	s.link.close()
	return nil
}
