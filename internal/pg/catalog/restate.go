package catalog

import (
	"bytes"
	"slices"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// Restate comes before every commit. It wakes the dormant rows, and works out the transaction's announcements again.
// Types and schemas change without a lock on their tables, so others may since have committed changes that readers
// will hear first.
//
// It returns what is to stand for each announcement, in order, with nil for one that is now void.
// If they all hold as they are, it returns none.
func (t *Txn) Restate() []*stored.SchemaChange {
	t.wake()
	if !t.announced(func(n *note) bool { return n.generation != t.catalog.generation }) {
		return nil
	}
	t.settle()
	var restated []*stored.SchemaChange
	var differs bool
	// The events of a table that the transaction made follow nobody else's, so they stand, and one more corrects them.
	made := map[pg.OID]bool{}
	for _, step := range t.rewind() {
		if step.note == nil || step.note.kind != noteAnnounced {
			t.redo(step)
			continue
		}
		oid, original := step.key.oid, step.note.change
		if _, known := made[oid]; !known {
			made[oid] = original.Action == feed.ActionCreate
		}
		change := original
		if !made[oid] {
			change = t.announceAgain(oid)
		}
		if change != nil {
			step.note.change = change
			t.redo(step)
		}
		restated = append(restated, change)
		differs = differs || !bytes.Equal(stored.EncodeSchemaChange(change), stored.EncodeSchemaChange(original))
	}
	if !differs {
		return nil
	}
	return restated
}

func (t *Txn) announceAgain(oid pg.OID) *stored.SchemaChange {
	own, committed := t.catalog.view(t.top), t.catalog.view(0)
	defer own.release()
	defer committed.release()
	return t.difference(oid, own, committed)
}

// RewrittenAt returns the end of the last commit that made the rows of a table read differently.
func (c *Catalog) RewrittenAt() pg.LSN { return c.rewrittenAt }

// Outdated returns a change that calls for a reload, if rows that were printed under a shape now read differently.
func (c *Catalog) Outdated(printed *feed.Table) (*stored.SchemaChange, error) {
	committed := c.view(0)
	defer committed.release()
	now, err := committed.shapeOf(printed.OID)
	if err != nil || now == nil || !TypesReadDifferently(printed, now) {
		return nil, err
	}
	return &stored.SchemaChange{Action: feed.ActionAlter, Table: now, Previous: now, Rewritten: true}, nil
}

// step is an entry of the log, with what it takes to do it again.
type step struct {
	logEntry
	version *version
	note    *note
}

// rewind undoes the whole log, and returns it.
func (t *Txn) rewind() []step {
	steps := make([]step, len(t.log))
	for i, entry := range slices.Backward(t.log) {
		steps[i].logEntry = entry
		if entry.action == logNoted {
			steps[i].note = t.notes[entry.key.oid]
		}
		steps[i].version = t.undo(entry)
	}
	t.log = t.log[:0]
	return steps
}

func (t *Txn) redo(s step) {
	switch {
	case s.note != nil:
		t.note(s.key.oid, s.note)
	case s.version == nil: // the base has overtaken it
	case s.action == logInserted:
		t.insert(s.version, s.xid)
	default:
		t.remove(s.version.row, s.xid)
	}
}
