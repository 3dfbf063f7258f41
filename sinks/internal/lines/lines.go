// Package lines holds what the sinks that write JSON Lines to a file descriptor share.
package lines

import "github.com/walfeed/walfeed/sinks"

// flushSize bounds the buffer when rows are large. An ordinary batch is smaller, and takes one write.
const flushSize = 1 << 20

// Buffer encodes batches into memory that it reuses.
type Buffer struct {
	encoder *sinks.Encoder
	text    []byte
}

// NewBuffer returns a buffer for the sink's format.
func NewBuffer(config sinks.Config) *Buffer { return &Buffer{encoder: sinks.NewEncoder(config)} }

// Chunk is the lines of some events. Its text is valid until the buffer's next call.
type Chunk struct {
	Text []byte
	// Large is the line of a last event with a large row, in pieces that follow Text and are valid as long as the event.
	Large  [][]byte
	Events int
	// Whole is the length of the text up to the last end of a transaction, a lone message or a copy.
	Whole int
}

// Len returns the length of all the lines.
func (c *Chunk) Len() int {
	size := len(c.Text)
	for _, piece := range c.Large {
		size += len(piece)
	}
	return size
}

// Encode encodes at least the first of the events. It stops at the first end of a unit at or past room bytes.
func (b *Buffer) Encode(events []sinks.Event, room int64) (Chunk, error) {
	chunk, err := b.EncodeInto(b.text[:0], events, room)
	if cap(chunk.Text) <= 8*flushSize {
		b.text = chunk.Text
	}
	return chunk, err
}

// EncodeInto is Encode with the caller's memory, which is empty, and which the text leaves if it must.
func (b *Buffer) EncodeInto(text []byte, events []sinks.Event, room int64) (chunk Chunk, err error) {
	for chunk.Events < len(events) && len(text) < flushSize {
		e := &events[chunk.Events]
		chunk.Events++
		if chunk.Large, err = b.encoder.SplitLarge(e); err != nil || chunk.Large != nil {
			break
		}
		if text, err = b.encoder.AppendLines(text, e); err != nil {
			break
		}
		if e.EndsUnit() {
			if chunk.Whole = len(text); int64(chunk.Whole) >= room {
				break
			}
		}
	}
	chunk.Text = text
	return chunk, err
}
