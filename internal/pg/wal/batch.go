package wal

// Batch is a run of records. Those that lay in one input still alias it.
type Batch struct {
	Frames []Frame
	// Err says why the stream cannot be read beyond them.
	Err error

	// joined holds the records that ran over an input.
	joined []byte
}

// Prefetch asks the processor for the records a little after the i-th, which is about to be decoded.
// Another core has read the batch, and decoding would otherwise wait for each record in turn.
func (b *Batch) Prefetch(i int) {
	const ahead, atOnce = 12, 4
	if i%atOnce == 0 && i+ahead+atOnce <= len(b.Frames) {
		prefetch(b.Frames[i+ahead:][:atOnce])
	}
}

// Reset empties the batch for another use.
func (b *Batch) Reset() {
	clear(b.Frames) // one may hold a huge record
	b.Frames, b.Err, b.joined = b.Frames[:0], nil, b.joined[:0]
}
