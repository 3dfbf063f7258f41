package sinktest

import (
	"iter"
	"slices"
	"testing"

	"github.com/walfeed/walfeed/sinks"
)

func TestFaultsInEventsAreFound(t *testing.T) {
	var f feed
	f.transaction(inserts(accounts, 1, 2, "a"))
	f.replay(f.transaction(update(accounts, 1, "b")))
	var lines [][]byte
	encoder := sinks.NewEncoder(sinks.Config{})
	for _, u := range f.units {
		for e := range u.events {
			line, _ := encoder.AppendLines(nil, &e)
			lines = append(lines, line)
		}
	}
	for name, c := range map[string]struct {
		arrived          [][]byte
		exactly, atLeast bool
	}{
		"all":       {lines, true, true},
		"a repeat":  {slices.Concat(lines[:3], lines), false, true},
		"a gap":     {slices.Concat(lines[:1], lines[2:]), false, false},
		"a swap":    {slices.Concat(lines[:1], lines[2:3], lines[1:2], lines[3:]), false, false},
		"a tear":    {slices.Concat([][]byte{lines[0][:9]}, lines), false, false},
		"no replay": {lines[:7], false, false},
	} {
		for exactlyOnce, passes := range map[bool]bool{true: c.exactly, false: c.atLeast} {
			if err := f.compareEvents(Destination{ExactlyOnce: exactlyOnce, Events: slices.Values(c.arrived)}); (err == nil) != passes {
				t.Errorf("%s, with ExactlyOnce %t: got %v", name, exactlyOnce, err)
			}
		}
	}
}

func TestFaultsInRowsAreFound(t *testing.T) {
	var f feed
	f.transaction(create(accounts), inserts(accounts, 1, 3, "a"), remove(accounts, 2), update(accounts, 3, ""))
	for i, rows := range [][][]byte{
		{row(3, ""), row(1, "a")},
		{row(1, "a")},
		{row(1, "a"), row(3, "a")},
		{row(1, "a"), row(1, "a"), row(3, "")},
		{row(1, "a"), row(2, "a"), row(3, "")},
	} {
		if err := f.compareRows(func(sinks.Name) iter.Seq[[]byte] { return slices.Values(rows) }); (err == nil) != (i == 0) {
			t.Errorf("%s: got %v", rows, err)
		}
	}
}
