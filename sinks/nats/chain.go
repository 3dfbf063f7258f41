package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walfeed/walfeed/sinks"
)

// The most that may be unacknowledged.
const (
	windowMessages = 2048
	windowBytes    = 4 << 20
)

// JetStream's codes for what the client library has no names.
const (
	codeMessageTooLarge jetstream.ErrorCode = 10054
	codeWrongLastID     jetstream.ErrorCode = 10070
)

var errContended = errors.New("the stream did not end where this sink left it: if this goes on, stop whatever else publishes to it")

// chain publishes without waiting, each message on the condition that it directly follows the one before.
//
// The sequence number alone would not do: a stranger's message could take the number of one that was
// refused, and the next would be stored after a gap. So the condition names the id too, except on a
// replicated stream. There each replica judges the id alone, and one that has just restarted may not know it.
type chain struct {
	link       *link
	replicated bool
	// sequence and id are those of the last message sent. id is empty until one has been stored.
	sequence uint64
	id       string
	flight   []sent
	bytes    int
	// err stays, since an answer can be read only once.
	err error
}

type sent struct {
	ack      jetstream.PubAckFuture
	subject  string
	sequence uint64
	size     int
}

// add keeps none of the message's data.
func (c *chain) add(ctx context.Context, id string, message *nats.Msg) error {
	for len(c.flight) >= windowMessages || c.bytes > windowBytes {
		if err := c.settle(ctx); err != nil {
			return err
		}
	}
	message.Header.Set(jetstream.MsgIDHeader, id)
	message.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(c.sequence, 10))
	if c.id != "" && !c.replicated {
		message.Header.Set(jetstream.ExpectedLastMsgIDHeader, c.id)
	}
	ack, err := c.link.js.PublishMsgAsync(message, jetstream.WithRetryAttempts(0))
	this := sent{ack, message.Subject, c.sequence + 1, len(message.Data)}
	if errors.Is(err, nats.ErrMaxPayload) {
		return this.tooLarge(fmt.Sprintf("the server's max_payload of %d", c.link.conn.MaxPayload()))
	} else if err != nil {
		return err
	}
	if c.id == "" {
		// A stream that drops what has been read may have had more than its last message shows. The server
		// knows those ids, so messages go one at a time until it stores one.
		got, err := c.await(ctx, this)
		if err != nil || got.Duplicate && got.Sequence > 0 && got.Sequence <= c.sequence {
			return err
		}
		if err := this.check(got); err != nil {
			return err
		}
	} else {
		c.flight, c.bytes = append(c.flight, this), c.bytes+this.size
	}
	c.sequence, c.id = this.sequence, id
	return nil
}

// drain returns once all is stored.
func (c *chain) drain(ctx context.Context) error {
	for len(c.flight) > 0 {
		if err := c.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// settle waits for the oldest message, so the first error is the cause and not a consequence.
func (c *chain) settle(ctx context.Context) error {
	if c.err != nil {
		return c.err
	}
	oldest := c.flight[0]
	got, err := c.await(ctx, oldest)
	if err == nil {
		err = oldest.check(got)
	}
	if errors.Is(err, errContended) && c.storedAny(ctx, c.flight[1:]) {
		err = sinks.Halt(fmt.Errorf("another publisher took the stream's message %d, so events are missing there: stop it, and go back with `walfeed sink seek`", oldest.sequence))
	}
	if c.err = err; err == nil {
		c.flight[0] = sent{}
		c.flight, c.bytes = c.flight[1:], c.bytes-oldest.size
	}
	return err
}

func (c *chain) storedAny(ctx context.Context, messages []sent) bool {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	return slices.ContainsFunc(messages, func(message sent) bool {
		got, err := c.await(ctx, message)
		return err == nil && !got.Duplicate
	})
}

func (c *chain) await(ctx context.Context, message sent) (*jetstream.PubAck, error) {
	select {
	case got := <-message.ack.Ok():
		return got, nil
	default:
	}
	select {
	case got := <-message.ack.Ok():
		return got, nil
	case err := <-message.ack.Err():
		return nil, message.explain(err)
	case <-c.link.broken.Done():
		return nil, context.Cause(c.link.broken)
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(ackPatience):
		return nil, fmt.Errorf("no acknowledgement for %s came within %s", message.subject, ackPatience)
	}
}

func (m sent) check(got *jetstream.PubAck) error {
	if got.Sequence != m.sequence {
		return errContended
	}
	return nil
}

func (m sent) explain(err error) error {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case codeMessageTooLarge:
			return m.tooLarge("the stream's max_msg_size")
		case codeWrongLastID, jetstream.JSErrCodeStreamWrongLastSequence:
			return errContended
		}
	}
	return fmt.Errorf("publishing to %s: %w", m.subject, err)
}

func (m sent) tooLarge(limit string) error {
	return sinks.Reject(fmt.Errorf("an event of %d bytes for %s, with its headers, is over %s: raise that, or leave the large column out", m.size, m.subject, limit))
}
