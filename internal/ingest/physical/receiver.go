package physical

import (
	"runtime"

	"github.com/walfeed/walfeed/decoder"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// readAhead is how many reads may wait for the decoder.
const readAhead = 8

// printerCount is how many cores print rows ahead of the decoder. On a small machine, receiving, decoding, compressing
// and delivering take every core already. Beyond four, the decoder could not keep up with them.
func printerCount() int { return min(runtime.GOMAXPROCS(0)/2-1, 4) }

// arrival is what one read from the stream brought.
type arrival struct {
	batch   wal.Batch
	printed decoder.Printed
	// received is the end of the WAL that has come, and server the end of the server's.
	received, server pg.LSN
	// ended says why nothing more will come, unless the batch does.
	ended error

	buffer []byte
}

// receiver reads the stream, splits it into records and checks them, beside the decoder.
type receiver struct {
	stream walStream
	// printers is nil if no rows are printed ahead.
	printers *decoder.Printers
	// Each arrival goes round: out through full, and back through empty once it is decoded.
	full, empty chan *arrival
}

func startReceiver(stream walStream, reader *wal.Reader, printers *decoder.Printers) *receiver {
	r := &receiver{stream: stream, printers: printers, full: make(chan *arrival, readAhead), empty: make(chan *arrival, readAhead)}
	for range readAhead {
		r.empty <- &arrival{buffer: make([]byte, source.ReadSize)}
	}
	go r.run(reader)
	return r
}

func (r *receiver) run(reader *wal.Reader) {
	defer close(r.full)
	defer r.stream.Close()
	for a := range r.empty {
		a.ended = r.stream.Await(a.buffer)
		if a.ended == nil {
			a.ended = r.stream.Take(func(piece []byte) { reader.Read(piece, &a.batch) })
		}
		a.received, a.server = r.stream.Received(), r.stream.Server()
		last := a.ended != nil || a.batch.Err != nil
		// A decoder that is waiting is better off with the batch at once.
		if r.printers != nil && len(r.empty) < readAhead-1 {
			r.printers.Start(&a.batch, &a.printed)
		}
		r.full <- a
		if last {
			return
		}
	}
}

// release gives back an arrival that has been decoded.
func (r *receiver) release(a *arrival) {
	a.printed.Wait()
	a.printed.Reset()
	a.batch.Reset()
	r.empty <- a
}

// stop closes the stream, and drops what has not been decoded.
func (r *receiver) stop() {
	r.stream.Close()
	close(r.empty)
	for a := range r.full {
		a.printed.Wait()
	}
}
