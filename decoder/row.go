package decoder

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/reorder"
)

var le = binary.LittleEndian

func oidOf(stored []byte) pg.OID { return pg.OID(le.Uint32(stored)) }

// rowWriter turns tuples into the feed's row records.
type rowWriter struct {
	printer   *pgtext.Printer
	detoaster heap.Detoaster
	values    [][]byte
	// old is where each value of the old row lies in the output; empty for a column without one.
	old       []span
	unchanged []byte

	// These are nil unless rows are printed ahead.
	guesses *guesses
	printed *Printed
}

type span struct{ start, end int }

func newRowWriter(dialect *catalog.Dialect) (*rowWriter, error) {
	printer, err := pgtext.NewPrinter(dialect.Major, dialect.Encoding)
	return &rowWriter{printer: printer}, err
}

var (
	errNoChunks = errors.New("its out-of-line value is not in the WAL")
	errTooLarge = fmt.Errorf("it takes more than %d GiB as JSON", stored.MaxRecord>>30)
)

// append adds one row's record to dst. tuple is the new row, as the WAL's record has it.
//
// A table's codec prints nearly every row in one go. It declines those with an out-of-line value or a fault,
// which are then taken value by value.
func (w *rowWriter) append(dst []byte, t *reorder.Txn, r *catalog.Relation, kind stored.Kind, from *wal.Record, change *wal.RowChange, tuple []byte) (_ []byte, err error) {
	start := len(dst)
	dst = stored.StartRow(dst)
	oldStart, printed := len(dst), false
	w.old, w.unchanged = w.old[:0], w.unchanged[:0]
	if change.OldIsWhole && !heap.HasExternal(tuple) {
		dst, printed = w.printer.AppendRow(dst, r.RowCodec(), change.Old)
	}
	if change.Old != nil && !printed {
		if dst, err = w.appendOld(dst, r, change); err != nil {
			return nil, err
		}
	}
	newStart := len(dst)
	if kind != stored.Delete {
		if dst, printed = w.appendInOneGo(dst, r.RowCodec(), from, tuple); !printed {
			if dst, err = w.appendNew(dst, t, r, kind, tuple); err != nil {
				return nil, err
			}
		}
	}
	newEnd := len(dst)
	if len(w.unchanged) > 0 {
		dst = append(append(append(dst, '['), w.unchanged[1:]...), ']')
	}
	if len(dst)-start > stored.MaxRecord {
		return nil, errTooLarge
	}
	stored.FinishRow(dst[start:], kind, r.Shape.ID, newStart-oldStart, newEnd-newStart)
	return dst, nil
}

func (w *rowWriter) appendInOneGo(dst []byte, codec *pgtext.RowCodec, from *wal.Record, tuple []byte) (_ []byte, printed bool) {
	if w.printed != nil {
		if text := w.printed.take(from.Start, tuple, codec); text != nil {
			return append(dst, text...), true
		}
	}
	if w.guesses != nil {
		w.guesses.set(&from.Blocks[0].File, codec)
	}
	return w.printer.AppendRow(dst, codec, tuple)
}

// split finds the tuple's attributes, and returns how many it stores.
func (w *rowWriter) split(r *catalog.Relation, logged []byte) (int, error) {
	if len(w.values) < len(r.Layouts) {
		w.values = make([][]byte, len(r.Layouts))
	}
	stored, err := heap.SplitLogged(logged, r.Layouts, w.values)
	if stored > len(r.Layouts) {
		return 0, fmt.Errorf("the row has %d attributes, and its table %d", stored, len(r.Layouts))
	}
	return stored, err
}

// appendOld writes a logged key or row. A key has NULL in every other column, and may in its own if a NOT NULL is NOT VALID.
// The server has already brought out-of-line values inline.
func (w *rowWriter) appendOld(dst []byte, r *catalog.Relation, change *wal.RowChange) ([]byte, error) {
	stored, err := w.split(r, change.Old)
	if err != nil {
		return nil, err
	}
	start := len(dst)
	for i := range r.Columns {
		column, from := &r.Columns[i], len(dst)
		switch value := w.values[column.Index]; {
		case value != nil:
			if dst, err = w.appendInline(append(dst, column.Key...), column, value); err != nil {
				return nil, columnError(r, i, err)
			}
			w.old = append(w.old, span{from + len(column.Key), len(dst)})
			continue
		case change.OldIsWhole || column.InKey:
			dst = appendAbsent(dst, column, stored)
		}
		w.old = append(w.old, span{})
	}
	return jsontext.CloseObject(dst, start), nil
}

func (w *rowWriter) appendNew(dst []byte, t *reorder.Txn, r *catalog.Relation, kind stored.Kind, logged []byte) ([]byte, error) {
	stored, err := w.split(r, logged)
	if err != nil {
		return nil, err
	}
	start := len(dst)
	for i := range r.Columns {
		column := &r.Columns[i]
		value := w.values[column.Index]
		switch pointer, external := heap.External(value); {
		case value == nil:
			dst = appendAbsent(dst, column, stored)
		case external && column.Varlena:
			dst, err = w.appendExternal(dst, t, r, i, kind, pointer)
		default:
			dst, err = w.appendInline(append(dst, column.Key...), column, value)
		}
		if err != nil {
			return nil, columnError(r, i, err)
		}
	}
	return jsontext.CloseObject(dst, start), nil
}

func (w *rowWriter) appendInline(dst []byte, column *catalog.Column, value []byte) (_ []byte, err error) {
	if column.Varlena {
		if value, err = w.detoaster.Inline(value); err != nil {
			return nil, err
		}
	}
	return w.printer.AppendJSON(dst, column.Codec, value)
}

// appendExternal writes the i-th column from its chunks. Without any, an update has left the value alone.
func (w *rowWriter) appendExternal(dst []byte, t *reorder.Txn, r *catalog.Relation, i int, kind stored.Kind, pointer heap.ToastPointer) ([]byte, error) {
	column := &r.Columns[i]
	if chunks, written := t.Chunks(pointer.Relation, pointer.Value); written {
		payload, err := w.detoaster.Assembled(pointer, chunks)
		if err != nil {
			return nil, err
		}
		return w.printer.AppendJSON(append(dst, column.Key...), column.Codec, payload)
	}
	if kind != stored.Update {
		return nil, errNoChunks
	}
	if len(w.old) > 0 && w.old[i].end > 0 {
		return append(append(dst, column.Key...), dst[w.old[i].start:w.old[i].end]...), nil
	}
	w.unchanged = append(w.unchanged, column.Key[:len(column.Key)-1]...)
	return dst, nil
}

// appendAbsent writes a column that the tuple has no bytes for, of which it stores the given number.
func appendAbsent(dst []byte, column *catalog.Column, stored int) []byte {
	dst = append(dst, column.Key...)
	if column.Index >= stored && column.Missing != nil {
		return append(dst, column.Missing...)
	}
	return append(dst, "null"...)
}

func columnError(r *catalog.Relation, i int, cause error) error {
	return fmt.Errorf("column %q: %w", r.Table.Columns[i].Name, cause)
}
