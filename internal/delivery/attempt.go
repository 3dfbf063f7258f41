package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/walfeed/walfeed/internal/base/linger"
	"github.com/walfeed/walfeed/internal/delivery/shape"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/serve/status"
	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/storage"
)

// grace is how long a sink may take to finish its transaction and commit, once it is asked to stop.
const grace = 2 * time.Second

// What the status says that a sink waits for.
const (
	awaitedConnection  = "a connection to the destination"
	awaitedDestination = "an answer from the destination"
	awaitedSource      = "an answer from the source"
)

// attempt is one connection to a sink, from Open to Close.
type attempt struct {
	*Runner
	goal     Goal
	stopping <-chan struct{}

	sink   sinks.Sink
	pace   sinks.Pace
	ledger *ledger
	reader *stored.Reader
	gate   *gate
	stage  *shape.Stage

	// listed are the tables as of listedAt, with which the ledger is reconciled when the sink gets there.
	listed     []*sinks.Table
	listedAt   pg.LSN
	reconciled bool

	committed   sinks.Position
	committedAt time.Time
	// dirty says that there is something to commit, if only a position.
	dirty bool
	// undelivered has the commit times of the transactions that readers cannot see yet.
	undelivered []pg.Timestamp

	// writing is the last transaction that was written to, and copying says that a copy came after it.
	writing pg.LSN
	copying bool
	// showsCopy says that the status has a copy's progress. It stays while the feed flows between tables or parts.
	showsCopy bool
	// bytesBeforeRun is how much of that progress is due to earlier runs.
	bytesBeforeRun int64
	// parts is set while a table comes in parts.
	parts *partReader
	// progressed says that a commit has covered some of the feed or of a copy.
	progressed bool

	// schemaKeptAt is when the sink last saw to its schema, and schemaKeptAfter the last copy before that.
	schemaKeptAt    time.Time
	schemaKeptAfter string
}

func (a *attempt) run(ctx context.Context) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer a.closeParts()
	err := a.connectAndDeliver(ctx, a.reporter(abort))
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, storage.ErrTrimmed) {
		return cause
	}
	return err
}

// reporter takes what the sink says within a call. A sink that waits there can fall out of the feed meanwhile.
func (a *attempt) reporter(abort context.CancelCauseFunc) sinks.Reporter {
	return sinks.Reporter{
		OnAccepted: a.monitor.reportAccepted,
		OnWaiting: func(cause error, nextTry time.Time) {
			a.monitor.failed(failedTry, cause, nextTry)
			if err := a.checkRetained(); err != nil {
				abort(err)
			}
		},
	}
}

func (a *attempt) connectAndDeliver(ctx context.Context, reporter sinks.Reporter) (err error) {
	if a.ledger, err = a.loadLedger(); err != nil {
		return err
	}
	if !a.ledger.exists {
		if err := a.register(ctx); err != nil {
			return err
		}
	}
	config := a.config.Config
	config.Reporter = reporter
	if a.sink, err = a.config.Driver.New(config); err != nil {
		return sinks.Halt(err)
	}
	defer func() { _ = a.sink.Close() }() // all that counts has been committed
	if sink, is := a.sink.(sinks.CatalogUser); is {
		sink.UseCatalog(a.catalog())
	}
	a.pace = paceOf(a.config.Driver, a.sink)
	if sink, is := a.sink.(sinks.Claimant); is {
		if err := a.ledger.ensureClaim(); err != nil {
			return err
		}
		sink.ClaimAs(a.ledger.claim)
	}

	if a.stage, err = Shaping(a.Store, a.config); err != nil {
		return sinks.Halt(err)
	}
	a.stopping, a.gate = ctx.Done(), newGate(a.stage, a.Tables, a.config.Tables)
	a.gate.ledger, a.ledger.stage = a.ledger, a.stage
	if err := a.bindRules(ctx); err != nil {
		return err
	}
	if err := a.start(ctx); err != nil {
		return err
	}
	// Stopping between transactions spares a sink without a position from getting them again.
	graceful, cancel := linger.After(ctx, grace)
	defer cancel()
	return a.deliver(ctx, graceful)
}

func (a *attempt) catalog() sinks.Catalog {
	catalog := a.serverCatalog()
	catalog.Bounds = func(ctx context.Context, oid pg.OID) (bounds string, err error) {
		err = a.monitor.await(awaitedSource, func() error {
			bounds, err = a.Source.Bounds(ctx, a.writing, oid)
			return err
		})
		return bounds, err
	}
	catalog.Parents = func(ctx context.Context) (parents map[pg.OID][]pg.OID, err error) {
		err = a.monitor.await(awaitedSource, func() error {
			parents, err = a.Source.Parents(ctx, a.writing)
			return err
		})
		return parents, err
	}
	return catalog
}

// start opens the sink, and commits the place from which it goes on.
func (a *attempt) start(ctx context.Context) error {
	l := a.ledger
	after, err := a.resume(ctx)
	if err != nil {
		return err
	}
	if err := a.hold(after); err != nil {
		return err
	}
	a.takeSettings()
	a.settleRules()
	a.reader = a.Store.Read(after, a.goal.Until)
	a.reader.SetExtensionText(a.config.ExtensionText)
	a.monitor.resumed(after)
	l.becomeRunning()
	if err := a.commit(ctx, storage.Durable); err != nil {
		return err
	}
	getsNoCopies := !l.Copies && len(l.Requests) == 0
	a.reconciled = a.reconciled || getsNoCopies
	if !a.reconciled {
		if err := a.list(ctx, after); err != nil {
			return err
		}
	}
	a.monitor.streaming()
	a.opened = true
	return nil
}

// deliver runs the feed. Writes go by graceful, which outlasts ctx a little.
func (a *attempt) deliver(ctx, graceful context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for graceful.Err() == nil {
		if !a.reader.InTransaction() {
			if done, err := a.betweenTransactions(ctx, graceful); done || err != nil {
				return err
			}
		}
		events, err := a.reader.Next(a.wantsBoundary(ctx))
		if err != nil {
			return err
		}
		if len(events) > 0 {
			err = a.write(graceful, events)
		} else if !a.reader.Done() {
			err = a.idle(ctx, graceful, timer)
		}
		if err != nil {
			return err
		}
	}
	return graceful.Err()
}

// mustCommit reports whether a commit is due at the next boundary, however busy the feed is.
func (a *attempt) mustCommit() bool {
	if a.committed.Timeline != a.Source.Timeline() {
		return true
	}
	commitsSingly := a.committed.LSN < a.suspectThrough
	return a.dirty && (commitsSingly || time.Since(a.committedAt) >= a.pace.Longest)
}

// wantsBoundary reports whether the next batch should end with the first transaction that ends in it.
func (a *attempt) wantsBoundary(ctx context.Context) bool {
	copyWaits := a.reader.InTransaction() && len(a.ledger.owed) > 0
	return ctx.Err() != nil || copyWaits || a.reader.Through() < a.suspectThrough || a.mustCommit()
}

// betweenTransactions does all that needs the sink to be at a boundary, and reports whether the goal is reached.
func (a *attempt) betweenTransactions(ctx, graceful context.Context) (done bool, err error) {
	l := a.ledger
	if !a.reconciled && a.reader.Done() {
		a.reconcile(a.listed, a.listedAt <= a.reader.Through())
		a.listed = nil
		a.reader.SetUntil(a.goal.Until)
	}
	if err := a.copyAllDue(ctx); err != nil {
		return false, err
	}
	l.dropCuts(a.reader.Through())
	a.dirty = a.dirty || len(l.unsaved) > 0
	done = a.reconciled && a.reader.Done() && len(a.dueTables()) == 0
	ending := done || ctx.Err() != nil
	if a.dirty && ending || a.mustCommit() {
		if err := a.commit(graceful, storage.Durability(ending)); err != nil {
			return false, err
		}
	}
	if err := a.keepSchema(ctx, done); err != nil {
		return false, err
	}
	if done && a.goal.finishAttempt != nil {
		return true, a.goal.finishAttempt(ctx, a)
	} else if done && a.goal.Finish != nil {
		return true, a.goal.Finish(ctx, a.sink)
	} else if done {
		return true, nil
	}
	return false, ctx.Err()
}

// write delivers a batch of the feed.
func (a *attempt) write(ctx context.Context, read []sinks.Event) error {
	a.writing, a.dirty = read[len(read)-1].LSN, true
	events := a.gate.pass(read)
	for i := range events {
		if events[i].Op == sinks.OpCommit {
			a.undelivered = append(a.undelivered, events[i].LocalTime)
		}
	}
	if err := a.send(ctx, events); err != nil {
		return err
	}
	a.monitor.passed(a.reader.Through())
	if a.config.Driver.Immediate {
		a.observeDelays()
	}
	return nil
}

// send is the one way to the sink, for decoded and copied rows alike.
func (a *attempt) send(ctx context.Context, events []sinks.Event) error {
	events, err := a.stage.Apply(events)
	if err != nil || len(events) == 0 {
		return err
	}
	return a.writeToSink(ctx, events)
}

// writeToSink takes events that are in their final form.
func (a *attempt) writeToSink(ctx context.Context, events []sinks.Event) error {
	a.monitor.sending(events)
	return a.monitor.await(awaitedDestination, func() error { return a.sink.Write(ctx, events) })
}

func (a *attempt) observeDelays() {
	now := pg.TimestampOf(time.Now())
	a.monitor.update(func(s *status.Sink) { s.Delays.Observe(a.undelivered, now) })
	a.undelivered = a.undelivered[:0]
}

// idle waits for more of the feed, or until it is time to commit.
func (a *attempt) idle(ctx, graceful context.Context, timer *time.Timer) error {
	if a.dirty {
		a.monitor.passed(a.reader.Through())
	} else {
		// WAL with nothing in it for the feed is not worth a commit, which could itself write WAL.
		a.monitor.caughtUp(a.reader.Through())
	}
	a.ledger.dropCuts(a.reader.Through())
	a.dirty = a.dirty || len(a.ledger.unsaved) > 0
	if len(a.ledger.owed) > 0 && len(a.dueTables()) > 0 {
		return nil
	}
	var due <-chan time.Time
	if a.dirty {
		gap := a.pace.Shortest
		if a.Store.Overfull() { // decoding waits for the room that a commit makes
			gap = min(gap, defaultPace.Shortest)
		}
		wait := gap - time.Since(a.committedAt)
		if wait <= 0 {
			return a.commit(graceful, storage.Eventual)
		}
		timer.Reset(min(wait, overfullPoll))
		due = timer.C
	} else if wait, keeps := a.schemaIsDue(); keeps {
		timer.Reset(wait)
		due = timer.C
	}
	select {
	case <-a.Store.Beyond(a.reader.Through()):
	case <-due:
	case <-ctx.Done():
	}
	return nil
}

// commit makes the sink's position durable in the destination, and then notes it in the ledger.
func (a *attempt) commit(ctx context.Context, durability storage.Durability) error {
	l := a.ledger
	at := sinks.Position{
		SystemID: a.Identity.SystemID, Database: a.Identity.Database, Timeline: a.Source.Timeline(), LSN: a.reader.Through(),
		Copy: a.committed.Copy, Part: l.openPart(), Syncing: l.syncing(), Mark: a.committed.Mark,
	}
	err := a.monitor.await(awaitedDestination, func() error {
		committed, err := a.sink.Commit(ctx, at)
		at.Mark = committed.Mark
		return err
	})
	if err != nil {
		return err
	}
	// A sink may work out its position from the saved one, which then must have the right timeline and part.
	durability = durability || at.Timeline != l.Position.Timeline || at.Part != l.Position.Part
	a.progressed = a.progressed || a.writing != 0 || a.copying
	a.committed, a.committedAt, a.dirty = at, time.Now(), false
	l.Position, l.Passed, l.Finishing = at, 0, nil
	if err := l.save(durability); err != nil {
		return err
	}
	a.monitor.committed(at.LSN)
	a.observeDelays()
	return a.hold(at.LSN)
}
