package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walfeed/walfeed/sinks"
)

func (s *sink) allSubjects() string { return s.prefix + ".>" }

// findStream returns the stream that takes the prefix, whatever its name, or nil.
func (s *sink) findStream(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	name, err := s.link.js.StreamNameBySubject(ctx, s.allSubjects())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		name = s.stream
	} else if err != nil {
		return nil, fmt.Errorf("looking for the stream: %w", err)
	}
	stream, err := s.link.js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the stream %s: %w", name, err)
	}
	// Messages from anywhere else would keep breaking the chain.
	config := stream.CachedInfo().Config
	if !slices.Equal(config.Subjects, []string{s.allSubjects()}) || len(config.Sources) > 0 || config.NoAck || config.Sealed {
		return nil, sinks.Halt(fmt.Errorf("the stream %s has the subjects %q, and this sink needs one that takes and acknowledges %s and nothing else: edit it, or choose another prefix or stream",
			name, config.Subjects, s.allSubjects()))
	}
	return stream, nil
}

func (s *sink) createStream(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	stream, err := s.link.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: s.stream, Description: "Changes from PostgreSQL, written by walfeed", Subjects: []string{s.allSubjects()},
		Storage: jetstream.FileStorage, Replicas: s.replicas, MaxAge: s.maxAge,
		// A full stream makes the sink wait, where the default would drop what no one may have read.
		Discard: jetstream.DiscardNew,
	})
	if err != nil {
		return nil, fmt.Errorf("creating the stream %s: %w", s.stream, err)
	}
	return stream, nil
}

// stored is what a message's headers say.
type stored struct {
	mark
	position sinks.Position
}

// lastMessage returns nil if the stream is empty.
func (s *sink) lastMessage(ctx context.Context, stream jetstream.Stream) (*stored, error) {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	info := stream.CachedInfo()
	if info.State.Msgs == 0 {
		return nil, nil
	}
	message, err := stream.GetMsg(ctx, info.State.LastSeq)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		message, err = stream.GetLastMsgForSubject(ctx, s.allSubjects())
	}
	if err != nil {
		return nil, fmt.Errorf("reading the last message of the stream %s: %w", info.Config.Name, err)
	}
	last := &stored{mark: mark{sequence: message.Sequence}}
	text := message.Header.Get(positionHeader)
	if text != "" {
		if last.position, err = sinks.DecodePosition(text); err != nil {
			return nil, err
		}
	}
	if last.cursor, err = parseCursor(message.Header.Get(cursorHeader)); err != nil || text == "" {
		return nil, sinks.Halt(fmt.Errorf("the stream %s ends with a message that walfeed did not write: stop its publisher and run `nats stream rmm %[1]s %d`, or choose another prefix",
			info.Config.Name, message.Sequence))
	}
	return last, nil
}
