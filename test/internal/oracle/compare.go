package oracle

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/walfeed/walfeed/test/internal/rig"
)

func (o *Oracle) compare(want []change, events []rig.Event) error {
	shapes := maps.Clone(o.shapes)
	var hidden generated
	n := 0
	for i, e := range events {
		if e.Op == "schema" {
			shapes[e.OID], hidden = e.Shape, nil
			if e.Action == "drop" {
				delete(shapes, e.OID)
			}
			continue
		}
		if onlySchemaEvents(events, i) {
			continue
		}
		if hidden == nil && o.server.Major < 18 {
			hidden = generatedIn(shapes)
		}
		got, err := changeOf(e, hidden[[2]string{e.Schema, e.Table}])
		if err == nil && n == len(want) {
			err = errors.New("pgoutput has no more")
		}
		if err == nil {
			err = difference(want[n], got)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w\n%.1500s", i+1, err, e.Line)
		}
		n++
	}
	if n < len(want) {
		return fmt.Errorf("the feed lacks the last %d of %d events, from %s %s", len(want)-n, len(want), want[n].op, want[n].lsn)
	}
	return nil
}

// generated lists the generated columns of each schema and table.
type generated map[[2]string][]string

func generatedIn(shapes Shapes) generated {
	g := generated{}
	for _, s := range shapes {
		for _, column := range s.Columns {
			if column.Generated {
				key := [2]string{s.Schema, s.Table}
				g[key] = append(g[key], column.Name)
			}
		}
	}
	return g
}

// onlySchemaEvents reports whether events[i] is the begin or commit of a transaction that pgoutput leaves out.
func onlySchemaEvents(events []rig.Event, i int) bool {
	step, other := 1, "commit"
	switch events[i].Op {
	case "begin":
	case "commit":
		step, other = -1, "begin"
	default:
		return false
	}
	for i += step; i >= 0 && i < len(events); i += step {
		if events[i].Op != "schema" {
			return events[i].Op == other
		}
	}
	return false
}

func changeOf(e rig.Event, hidden []string) (c change, err error) {
	c = change{
		op: e.Op, lsn: e.LSN, xid: e.XID, time: e.Time, schema: e.Schema, table: e.Table,
		prefix: e.Prefix, transactional: e.Transactional,
	}
	if e.Op == "begin" {
		c.origin = e.Origin
	}
	for _, name := range e.Unchanged {
		if !slices.Contains(hidden, name) {
			c.unchanged = append(c.unchanged, name)
		}
	}
	switch {
	case e.Op != "message":
	case e.Content != nil && e.ContentBase64 == nil:
		c.content = *e.Content
	case e.Content == nil && !utf8.Valid(e.ContentBase64):
		c.content = string(e.ContentBase64)
	default:
		return c, errors.New("a message has content if that is UTF-8, and otherwise content_base64")
	}
	if c.old, err = cellsOf(e.Old, hidden); err == nil {
		c.new, err = cellsOf(e.New, hidden)
	}
	return c, err
}

func cellsOf(row rig.Row, hidden []string) ([]cell, error) {
	if row == nil {
		return nil, nil
	}
	cells := make([]cell, 0, len(row))
	for _, value := range row {
		if slices.Contains(hidden, value.Name) {
			continue
		}
		c := cell{name: value.Name}
		var err error
		switch first := value.Value[0]; first {
		case 'n':
			c.kind = null
		case 't', 'f':
			c.kind, c.text = boolean, string(first)
		case '"':
			c.kind, err = text, json.Unmarshal(value.Value, &c.text)
		case '{':
			var stored struct{ Raw string }
			if c.kind, err = raw, json.Unmarshal(value.Value, &stored); err == nil {
				_, err = hex.DecodeString(stored.Raw)
			}
		default:
			c.kind, c.text = number, string(value.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", value.Name, err)
		}
		cells = append(cells, c)
	}
	return cells, nil
}

func difference(want, got change) error {
	if reflect.DeepEqual(want, got) {
		return nil
	}
	if want.op == got.op && want.table == got.table {
		if err := errors.Join(rowDifference("old", want.old, got.old), rowDifference("new", want.new, got.new)); err != nil {
			return err
		}
	}
	return fmt.Errorf("\nwant %.900s\n got %.900s", want.describe(), got.describe())
}

func (c change) describe() string {
	return fmt.Sprintf("%s %s xid=%d time=%s origin=%q table=%q.%q unchanged=%q message=(%q %v %.200q) old=%v new=%v",
		c.op, c.lsn, c.xid, c.time, c.origin, c.schema, c.table, c.unchanged, c.prefix, c.transactional, c.content, c.old, c.new)
}

func rowDifference(side string, want, got []cell) error {
	if (want == nil) != (got == nil) {
		return fmt.Errorf("%s present: want %v, got %v", side, want != nil, got != nil)
	}
	for i := range min(len(want), len(got)) {
		if w, g := want[i], got[i]; w != g {
			same := 0
			for same < min(len(w.text), len(g.text)) && w.text[same] == g.text[same] {
				same++
			}
			from := max(0, same-60)
			return fmt.Errorf("%s, from byte %d: want %s %s %.200q, got %s %s %.200q",
				side, from, w.name, w.kind, w.text[from:], g.name, g.kind, g.text[from:])
		}
	}
	if len(want) != len(got) {
		return fmt.Errorf("%s: want %d columns, got %d", side, len(want), len(got))
	}
	return nil
}
