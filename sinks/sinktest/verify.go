package sinktest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"github.com/walfeed/walfeed/sinks"
)

func (r *runner) verify() {
	r.t.Helper()
	if r.destination.Rows != nil {
		r.must(r.feed.compareRows(r.destination.Rows))
	} else {
		r.must(r.feed.compareEvents(r.destination))
	}
}

// digest stands for a text that is too long to keep.
type digest struct {
	hash  uint64
	start string
}

var seed = maphash.MakeSeed()

func digestOf(text []byte) digest {
	return digest{maphash.Bytes(seed, text), string(text[:min(len(text), 160)])}
}

// streams holds events in order: all under one key, or each under its table.
type streams struct {
	perTable  bool
	abandoned []string
	events    map[string][]digest
	copies    map[string]string // by table, the copy that began last
}

func (f *feed) newStreams(d Destination) *streams {
	return &streams{d.PerTable, f.abandoned, map[string][]digest{}, map[string]string{}}
}

func (s *streams) add(line []byte) error {
	if line = bytes.TrimSuffix(line, []byte("\n")); len(line) == 0 {
		return nil
	}
	var e struct{ Op, Table, Copy string }
	if err := json.Unmarshal(line, &e); err != nil {
		return fmt.Errorf("the destination holds %.200q, which is not an event: %w", line, err)
	}
	if e.Op == sinks.OpSnapshotBegin.String() {
		s.copies[e.Table] = e.Copy
	}
	if e.Copy != "" && e.Copy != s.copies[e.Table] {
		return fmt.Errorf("the destination holds %.200s outside its copy", line)
	}
	if slices.Contains(s.abandoned, e.Copy) || s.perTable && e.Table == "" {
		return nil
	}
	if !s.perTable {
		e.Table = ""
	}
	s.events[e.Table] = append(s.events[e.Table], digestOf(line))
	return nil
}

func (f *feed) compareEvents(d Destination) error {
	want, replayed, got := f.newStreams(d), f.newStreams(d), f.newStreams(d)
	encoder := sinks.NewEncoder(d.Config)
	for _, u := range f.units {
		for e := range u.events {
			line, err := encoder.AppendLines(nil, &e)
			if err == nil && u.replayed {
				err = replayed.add(line)
			}
			if err = errors.Join(err, want.add(line)); err != nil {
				return err
			}
		}
	}
	for line := range d.Events {
		if err := got.add(line); err != nil {
			return err
		}
	}
	if !maps.Equal(got.copies, want.copies) {
		return fmt.Errorf("the last copies in the destination are %v; want %v", got.copies, want.copies)
	}
	for table := range got.events {
		if want.events[table] == nil {
			return fmt.Errorf("the destination has events of a table %q, and none was sent", table)
		}
	}
	for table, sent := range want.events {
		arrived := got.events[table]
		if !d.ExactlyOnce {
			counts := countEach(arrived)
			for _, event := range replayed.events[table] {
				if counts[event] < 2 {
					return fmt.Errorf("a seek did not deliver this event again: %s", event.start)
				}
			}
			sent, arrived = withoutRepeats(sent), withoutRepeats(arrived)
		}
		if err := compareOrder(arrived, sent); err != nil {
			return err
		}
	}
	return nil
}

func countEach(events []digest) map[digest]int {
	counts := map[digest]int{}
	for _, event := range events {
		counts[event]++
	}
	return counts
}

func withoutRepeats(events []digest) []digest {
	seen := map[digest]bool{}
	return slices.DeleteFunc(events, func(event digest) bool {
		repeat := seen[event]
		seen[event] = true
		return repeat
	})
}

func compareOrder(got, want []digest) error {
	at := func(events []digest, i int) digest {
		if i >= len(events) {
			return digest{start: "nothing"}
		}
		return events[i]
	}
	for i := range max(len(got), len(want)) {
		if at(got, i) != at(want, i) {
			return fmt.Errorf("event %d of %d differs:\n got %s\nwant %s", i+1, len(want), at(got, i).start, at(want, i).start)
		}
	}
	return nil
}

func parseRow(text []byte) (id int64, note digest, err error) {
	var values struct {
		ID   int64
		Note *string
	}
	if err := json.Unmarshal(text, &values); err != nil {
		return 0, note, fmt.Errorf("%.200q is not a row: %w", text, err)
	}
	if values.Note == nil {
		return values.ID, digest{start: "NULL"}, nil
	}
	return values.ID, digestOf([]byte(*values.Note)), nil
}

// finalRows applies the feed, and returns each table's notes by id.
func (f *feed) finalRows() map[*sinks.Table]map[int64]digest {
	tables := map[*sinks.Table]map[int64]digest{}
	for _, u := range f.units {
		for e := range u.events {
			if e.Op == sinks.OpSchema || e.Op == sinks.OpSnapshotBegin || e.Op == sinks.OpTruncate {
				tables[e.Table] = map[int64]digest{}
			}
			if id, _, err := parseRow(e.Old); err == nil {
				delete(tables[e.Table], id)
			}
			if id, note, err := parseRow(e.New); err == nil {
				tables[e.Table][id] = note
			}
		}
	}
	return tables
}

func (f *feed) compareRows(read func(sinks.Name) iter.Seq[[]byte]) error {
	for table, missing := range f.finalRows() {
		for text := range read(sinks.Name{Schema: table.Schema, Table: table.Name}) {
			id, note, err := parseRow(text)
			if err != nil {
				return err
			}
			want, found := missing[id]
			if !found {
				return fmt.Errorf("%s has a row too many: %.200s", table.Name, text)
			}
			if note != want {
				return fmt.Errorf("row %d of %s has the note %q; want %q", id, table.Name, note.start, want.start)
			}
			delete(missing, id)
		}
		if len(missing) > 0 {
			return fmt.Errorf("%s lacks %d rows, from id %d", table.Name, len(missing), slices.Min(slices.Collect(maps.Keys(missing))))
		}
	}
	return nil
}
