package decoder

import (
	"fmt"
	"slices"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/internal/serve/status"
	"github.com/walfeed/walfeed/reorder"
)

func (d *Decoder) routeXact(record *wal.Record) (status.Route, error) {
	op := record.XactOp()
	switch op {
	case wal.XactPrepare:
		d.builder.Prepare(d.builder.Widen(record.XID))
		return status.RouteDecoded, nil
	case wal.XactCommit, wal.XactCommitPrepared, wal.XactAbort, wal.XactAbortPrepared:
	default:
		return status.RouteSkipped, nil
	}
	if err := record.ParseOutcome(d.layout, &d.outcome); err != nil {
		return 0, err
	}
	xid := d.builder.Widen(d.outcome.XID)
	d.subxids = d.subxids[:0]
	for _, sub := range d.outcome.Subxacts {
		d.subxids = append(d.subxids, d.builder.Widen(sub))
	}
	d.catalog.ForgetFiles(d.outcome.Dropped)
	if op == wal.XactCommit || op == wal.XactCommitPrepared {
		return status.RouteDecoded, d.commit(record, xid)
	}
	// A subtransaction that wrote no record of its own is known only through its children.
	top := d.builder.Top(xid)
	for _, sub := range d.subxids {
		top = min(top, d.builder.Top(sub))
	}
	d.abort(top, xid)
	d.builder.Abort(top, xid)
	return status.RouteDecoded, nil
}

func (d *Decoder) abort(top, xid pg.XID) {
	d.catalog.ForgetOrigins(top, xid)
	if changes := d.catalog.Find(top); changes != nil {
		changes.Rollback(xid)
	}
	if t := d.buffer.Find(top); t != nil && xid == top {
		d.buffer.Abort(t)
	} else if t != nil {
		t.Rollback(xid)
	}
}

func (d *Decoder) commit(record *wal.Record, top pg.XID) error {
	if d.fromStandby && !d.outcome.NamesDatabase && record.End > d.builder.ConsistentAt() {
		return levelTooLow(record.Start)
	}
	d.lastCommit = d.outcome.Time
	d.catalog.CommitOrigins(top)
	rewrittenAt := d.catalog.RewrittenAt()
	if changes := d.catalog.Find(top); changes != nil {
		by := catalog.Writer{XID: top, Top: top}
		d.restate(changes, by, record.Start)
		d.announce(changes, by, record.Start)
		if err := d.catalog.Err(); err != nil {
			return fmt.Errorf("transaction %d, which commits at %s: %w: %s", top, record.End, err, remedyReset)
		}
		changes.Commit(record.End)
		d.catalogCommits++
	}
	t := d.buffer.Find(top)
	if err := d.verify(t, record.End); err != nil {
		return fmt.Errorf("transaction %d, which commits at %s: %w", top, record.End, err)
	}
	d.builder.Commit(top, record.End)
	switch {
	case t == nil:
	case record.End <= d.builder.ConsistentAt():
		d.buffer.Abort(t) // the feed begins where it has every commit
	default:
		if t.First() < rewrittenAt {
			if err := d.flagOutdated(t); err != nil {
				return fmt.Errorf("transaction %d, which commits at %s: %w: %s", top, record.End, err, remedyReset)
			}
		}
		if t.Widens() {
			d.buffer.Widen()
		}
		if t.Widens() || t.Partial() {
			d.widenedAt = record.End
		}
		commit := stored.Commit{LSN: record.End, XID: top, Time: d.outcome.OriginTime}
		if record.Origin != 0 {
			commit.Origin = d.catalog.OriginName(record.Origin)
		}
		d.buffer.Commit(t, &commit, d.outcome.Time)
	}
	return nil
}

// verify checks a committing transaction, which may be nil, against the commit's own list of subtransactions,
// and raises what went wrong with its rows.
func (d *Decoder) verify(t *reorder.Txn, end pg.LSN) error {
	for _, sub := range d.subxids {
		if d.buffer.Find(sub) != nil || d.catalog.Find(sub) != nil {
			return fmt.Errorf("no record said that %d is its subtransaction, as happens when wal_level is not logical: %s", sub, remedyReset)
		}
	}
	if t == nil || end <= d.builder.ConsistentAt() {
		return nil
	}
	slices.Sort(d.subxids)
	if stray := t.Stray(d.subxids); stray != 0 {
		return fmt.Errorf("its subtransaction %d neither commits nor aborts: %s", stray, remedyReset)
	}
	for _, failure := range t.Failures() {
		table, _ := stored.DecodeTable(failure.Table)
		if table == nil {
			return fmt.Errorf("%s; %s", failure.Text, remedyReset)
		}
		if d.filter.tables.Follows(table) {
			return fmt.Errorf("table %q.%q: %s; to go on without that table, add it to --exclude-tables", table.Schema, table.Name, failure.Text)
		}
	}
	return nil
}

// ownPrefix marks the messages that walfeed commits to find a place in the WAL.
const ownPrefix = "walfeed"

func (d *Decoder) routeMessage(record *wal.Record) (status.Route, error) {
	message, err := record.ParseMessage()
	if err != nil || message.Database != d.database || string(message.Prefix) == ownPrefix {
		return status.RouteSkipped, err
	}
	prefix := d.catalog.UTF8(message.Prefix)
	if !message.Transactional {
		if record.End <= d.builder.ConsistentAt() {
			return status.RouteSkipped, nil
		}
		d.buffer.Message(record.End, d.lastCommit, prefix, message.Content)
		return status.RouteDecoded, nil
	}
	by := d.writer(record)
	if d.builder.InBase(by.Top) {
		return status.RouteSkipped, nil
	}
	d.announce(d.catalog.Find(by.Top), by, record.Start)
	t := d.enter(by, record.Start)
	t.Add(stored.AppendMessage(t.Tail(), prefix, message.Content), nil)
	return status.RouteDecoded, nil
}
