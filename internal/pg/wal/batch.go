package wal

// Batch is a run of records. Those that lay in one input still alias it.
type Batch struct {
	Frames []Frame
	// Err says why the stream cannot be read beyond them.
	Err error

	// joined holds the records that ran over an input.
	joined []byte
	// holdsLarge says that a frame has memory of its own, which must not outlast it.
	holdsLarge bool
}

// Touch asks the processor to bring n frames and the start of their records into its cache, if the batch has that many.
// Another core has read the batch, and decoding would otherwise wait for each record in turn.
func (b *Batch) Touch(from, n int) {
	if from+n <= len(b.Frames) {
		prefetch(b.Frames[from : from+n])
	}
}

// Reset empties the batch for another use.
func (b *Batch) Reset() {
	if b.holdsLarge {
		clear(b.Frames)
	}
	b.Frames, b.Err, b.joined, b.holdsLarge = b.Frames[:0], nil, b.joined[:0], false
}
