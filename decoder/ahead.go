package decoder

import (
	"sync"
	"sync/atomic"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// Printing rows is most of decoding, and other cores can do it ahead of the decoder. They cannot know a row's catalog,
// which depends on every record before it. So they guess: each takes the immutable codec that the decoder last used
// for the row's file. The decoder resolves the table as ever, and takes a row's text only if it was made with the very
// codec that is due. A wrong guess thus costs time, and cannot change a byte.

// Printers print the rows of batches on other goroutines.
type Printers struct {
	guesses *guesses
	idle    chan *aheadPrinter
}

type aheadPrinter struct {
	*pgtext.Printer
	record wal.Record
	change wal.RowChange
}

// guesses has a place for each file, which several may share.
type guesses [4096]atomic.Pointer[guess]

type guess struct {
	file  wal.File
	codec *pgtext.RowCodec
}

func (g *guesses) get(file *wal.File) *pgtext.RowCodec {
	if known := g[int(file.Number)%len(g)].Load(); known != nil && known.file == *file {
		return known.codec
	}
	return nil
}

func (g *guesses) set(file *wal.File, codec *pgtext.RowCodec) {
	if g.get(file) != codec {
		g[int(file.Number)%len(g)].Store(&guess{*file, codec})
	}
}

// NewPrinters returns printers that work on up to count batches at once. They take the place of any earlier ones.
func (d *Decoder) NewPrinters(count int) *Printers {
	p := &Printers{guesses: new(guesses), idle: make(chan *aheadPrinter, count)}
	for range count {
		p.idle <- &aheadPrinter{Printer: d.rows.printer.Clone()}
	}
	d.rows.guesses = p.guesses
	return p
}

// Printed holds the rows of one batch. Its zero value has none.
type Printed struct {
	printing sync.WaitGroup
	text     []byte
	rows     []printedRow
	// next is the first row that the decoder has not passed.
	next int
}

type printedRow struct {
	record     pg.LSN
	tuple      *byte
	codec      *pgtext.RowCodec
	start, end int
}

// mostPrinted bounds a batch's text, as compressed values may expand a hundred times.
const mostPrinted = 1 << 20

// Start begins to print a batch, once a printer is free. Its frames must stay as they are until Wait has returned.
func (p *Printers) Start(batch *wal.Batch, into *Printed) {
	printer, frames := <-p.idle, batch.Frames
	into.printing.Go(func() {
		for i := 0; i < len(frames) && len(into.text) < mostPrinted; i++ {
			printer.print(&frames[i], p.guesses, into)
		}
		printer.record, printer.change = wal.Record{}, wal.RowChange{} // they may refer to a huge record
		p.idle <- printer
	})
}

// print leaves whatever is wrong with a record for the decoder to find.
func (p *aheadPrinter) print(frame *wal.Frame, guesses *guesses, into *Printed) {
	op, record := frame.HeapOp(), &p.record
	if op != wal.HeapInsert && op != wal.HeapUpdate && op != wal.HeapMultiInsert {
		return
	}
	if record.Frame = *frame; record.Parse() != nil || record.ParseRowChange(op, &p.change) != nil || !p.change.Logical {
		return
	}
	codec, data := guesses.get(&record.Blocks[0].File), record.Blocks[0].Data
	if codec == nil {
		return
	} else if op != wal.HeapMultiInsert {
		into.add(p.Printer, frame.Start, codec, data)
		return
	}
	for range p.change.Count {
		tuple, rest, err := wal.NextInserted(data)
		if err != nil {
			return
		}
		into.add(p.Printer, frame.Start, codec, tuple)
		data = rest
	}
}

func (p *Printed) add(printer *pgtext.Printer, record pg.LSN, codec *pgtext.RowCodec, tuple []byte) {
	if text, printed := printer.AppendRow(p.text, codec, tuple); printed {
		p.rows = append(p.rows, printedRow{record: record, tuple: &tuple[0], codec: codec, start: len(p.text), end: len(text)})
		p.text = text
	}
}

// Wait returns once the batch is printed, if it is being printed.
func (p *Printed) Wait() { p.printing.Wait() }

// Reset drops the rows, after Wait, for another batch.
func (p *Printed) Reset() {
	clear(p.rows)
	if p.text, p.rows, p.next = p.text[:0], p.rows[:0], 0; cap(p.text) > 2*mostPrinted {
		p.text = nil
	}
}

// take returns the text of a record's tuple if it was printed with the given codec, or nil. It goes only forward.
func (p *Printed) take(record pg.LSN, tuple []byte, codec *pgtext.RowCodec) []byte {
	for p.next < len(p.rows) && p.rows[p.next].record < record {
		p.next++
	}
	if p.next == len(p.rows) || len(tuple) == 0 || p.rows[p.next].tuple != &tuple[0] {
		return nil
	}
	row := &p.rows[p.next]
	if p.next++; row.codec != codec {
		return nil
	}
	return p.text[row.start:row.end]
}

// DecodePrinted is Decode for a batch, or the next part of one, that Printers have finished with.
func (d *Decoder) DecodePrinted(batch *wal.Batch, printed *Printed) error {
	if len(printed.rows) > 0 {
		d.rows.printed = printed
		defer func() { d.rows.printed = nil }()
	}
	return d.Decode(batch)
}
