package native

import (
	"context"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/format"
)

// AddRecords adds one record for every event, and a tombstone for a key that a delete or an update gives up.
func (f *Format) AddRecords(_ context.Context, set *format.RecordSet, e *feed.Event) error {
	line, err := f.AppendLines(set.Buffer(), e)
	if err != nil {
		return err
	}
	value := set.Keep(line[:len(line)-len("\n")])
	if !hasRows(e) || len(e.Table.Key) == 0 {
		set.Add(nil, value)
		return nil
	}
	if err := f.change.Split(e); err != nil {
		return err
	}
	f.keyPlaces = e.Table.AppendKeyPlaces(f.keyPlaces[:0])
	before, after := f.key(set, e.Table, f.change.Old), f.key(set, e.Table, f.change.New)
	if e.Op == feed.OpDelete {
		set.Add(before, value)
		set.AddTombstone(before)
		return nil
	}
	if format.KeyChanged(before, after) {
		set.AddTombstone(before)
	}
	set.Add(after, value)
	return nil
}

func hasRows(e *feed.Event) bool {
	return e.Op == feed.OpInsert || e.Op == feed.OpUpdate || e.Op == feed.OpDelete || e.Op == feed.OpRead
}

// key returns the object of the key's columns, or nil if there are none or the row lacks one.
func (f *Format) key(set *format.RecordSet, t *feed.Table, row []feed.Value) []byte {
	if len(f.keyPlaces) == 0 {
		return nil
	}
	names, text, separator := feed.NamesOf(t).Columns, set.Buffer(), byte('{')
	for _, i := range f.keyPlaces {
		if row[i] == nil {
			return nil
		}
		text = append(append(append(text, separator), names[i]...), row[i]...)
		separator = ','
	}
	return set.Keep(append(text, '}'))
}
