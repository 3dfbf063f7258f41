package decoder

import (
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// This file has what a decoder needs to go from one server to another, or to follow a standby.

// landmarks are the last records that took effect. They are zero until there are any.
type landmarks struct {
	Commit wal.Landmark `json:"commit,omitzero"`
	Record wal.Landmark `json:"record,omitzero"`
	// Shutdown says that Record is a shutdown checkpoint.
	Shutdown bool `json:"shutdown,omitempty"`
}

func (l *landmarks) note(decoded []wal.Frame) {
	if len(decoded) > 0 {
		last := &decoded[len(decoded)-1]
		l.Record, l.Shutdown = last.Landmark(), last.IsShutdown()
	}
	for i := range slices.Backward(decoded) {
		if decoded[i].Commits() {
			l.Commit = decoded[i].Landmark()
			return
		}
	}
}

// Landmarks returns the last commit and the last record that were decoded, in order, as far as they are known.
// A server that has them too has the same history.
func (d *Decoder) Landmarks() []wal.Landmark {
	both := slices.Compact([]wal.Landmark{d.landmarks.Commit, d.landmarks.Record})
	return slices.DeleteFunc(both, func(l wal.Landmark) bool { return l.Start == 0 })
}

// AtShutdown reports whether the last record that was decoded is one with which the server shut down.
func (d *Decoder) AtShutdown() bool { return d.landmarks.Shutdown }

// NewReaderAt is [Decoder.NewReader] for a stream that begins at Position or at a landmark.
func (d *Decoder) NewReaderAt(start pg.LSN) *wal.Reader {
	if start == d.position.End {
		return d.NewReader()
	}
	return wal.NewReader(d.layout, d.geometry, wal.Position{End: start})
}

// RecoverPages begins a search for the page of which Decode has failed with [catalog.ErrUnknownPage].
func (d *Decoder) RecoverPages() *catalog.PageRecovery { return d.catalog.RecoverPages() }

// AddPages takes what a search up to Position has found, and returns how many pages were new.
func (d *Decoder) AddPages(found *catalog.PageRecovery) int { return d.catalog.AddPages(found) }

// ConfirmReplayed is Confirm for a standby, whose snapshots see every commit up to its replay position.
func (d *Decoder) ConfirmReplayed(replayed pg.LSN) { d.builder.ConfirmReplayed(replayed) }

// levelTooLow is for a primary whose settings cannot be asked for, because only its standby is connected to.
func levelTooLow(at pg.LSN) error {
	return fmt.Errorf("the WAL at %s lacks what decoding needs, so wal_level is not logical on the primary: "+
		"set it to logical there and restart that server; then %s", at, remedyReset)
}

// verifyLevel fails if a change that carries no row for decoding is to a user's table.
func (d *Decoder) verifyLevel(record *wal.Record, op wal.HeapOp) error {
	if !d.fromStandby || op == wal.HeapInPlace || record.End <= d.builder.ConsistentAt() {
		return nil
	}
	relation, err := d.catalog.ByFile(&record.Blocks[0].File, d.catalog.Find(d.writer(record).Top))
	if err == nil && relation.Role == catalog.RoleTable {
		return levelTooLow(record.Start)
	}
	return nil
}
