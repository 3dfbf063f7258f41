package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/walfeed/walfeed/decoder"
	"github.com/walfeed/walfeed/internal/catalog"
	"github.com/walfeed/walfeed/internal/config"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pgtext"
	"github.com/walfeed/walfeed/internal/source"
	"github.com/walfeed/walfeed/internal/wal"
	"github.com/walfeed/walfeed/snapbuild"
	"github.com/walfeed/walfeed/storage"
)

// bootstrap makes the slot, brings a new decoder to CONSISTENT and stores its first checkpoint. With anew,
// it starts a new epoch in a folder that has one. If a first start fails, it leaves no slot and no folder behind.
func (f *follower) bootstrap(ctx context.Context, anew bool) (err error) {
	former := f.identity.Load()
	l, err := dial(ctx, f.hosts, func(l *link) error {
		if former == nil {
			return nil
		}
		return former.verify(f.cfg, l.session.Host, &l.settings, l.replica.SystemID)
	})
	if err != nil {
		return err
	}
	defer l.close()
	id := newIdentity(f.cfg.Slot, &l.settings, l.replica)
	if former != nil {
		id.Slot = former.Slot
	}
	slot, err := f.vetSlot(ctx, l, id.Slot, former != nil)
	if err != nil {
		return err
	}

	if former == nil {
		_, statErr := os.Stat(f.cfg.DataDir)
		defer func() {
			if err != nil && f.store != nil {
				err = f.undoBootstrap(err, l, !slot.Exists, statErr != nil)
			}
		}()
	}
	if f.store == nil {
		options := storageOptions(f.cfg, f.log)
		options.Create = true
		if f.store, err = storage.Open(ctx, f.cfg.DataDir, options); err != nil {
			return err
		}
	}
	f.address.Store(new(l.session.Host.String()))
	if err := f.storeIntent(id, anew); err != nil {
		return err
	}
	start, err := f.provideSlot(ctx, l.session, id, slot)
	if err != nil {
		return err
	}
	return f.reachConsistent(ctx, l, start)
}

func (f *follower) storeIntent(id *identity, anew bool) error {
	f.identity.Store(id)
	if anew {
		return f.store.StartOver(id.record())
	}
	return f.store.PutRecords(id.record(), storage.Durable)
}

// vetSlot claims the slot's name, and fails if a slot of that name is not this folder's to use.
func (f *follower) vetSlot(ctx context.Context, l *link, name string, isOwn bool) (source.Slot, error) {
	if _, err := pgtext.NewPrinter(l.settings.Major, l.settings.Encoding); err != nil {
		return source.Slot{}, err
	}
	slot, err := l.session.Slot(ctx, name)
	if err == nil && !isOwn {
		err = mayTake(f.cfg, slot)
	}
	if err == nil {
		err = l.session.Claim(ctx, name, nil)
	}
	return slot, err
}

// mayTake fails if a new data folder must not use the slot.
func mayTake(cfg *config.Config, slot source.Slot) error {
	if !slot.Exists {
		return nil
	}
	if err := unusable(cfg.Slot, slot); err != nil || cfg.AdoptSlot {
		return err
	}
	return fmt.Errorf("the slot %s already exists, and may be another data folder's: choose another --slot, "+
		"take it over with --adopt-slot, or drop it with `walfeed drop --slot %[1]s`", cfg.Slot)
}

// unusable says why a slot cannot be taken over.
func unusable(name string, slot source.Slot) error {
	if !slot.Physical || slot.Active || slot.HoldsXmin {
		return source.Refusal("the slot %s already exists, and belongs to a logical consumer or a standby: choose another --slot", name)
	}
	return nil
}

// provideSlot makes sure that the slot holds WAL, and returns a redo pointer to start from.
func (f *follower) provideSlot(ctx context.Context, session *source.Session, id *identity, slot source.Slot) (start pg.LSN, err error) {
	if slot.Exists && !slot.Lost && slot.Restart != 0 {
		id.SlotFound = slot.Restart
		start, err = session.Redo(ctx)
	} else {
		start, err = remakeSlot(ctx, session, id.Slot, slot)
		id.SlotFound = start
	}
	if err != nil {
		return 0, err
	}
	f.slotAt.Store(uint64(id.SlotFound))
	return start, f.store.PutRecords(id.record(), storage.Eventual)
}

func remakeSlot(ctx context.Context, session *source.Session, name string, slot source.Slot) (pg.LSN, error) {
	if slot.Exists {
		if err := unusable(name, slot); err != nil {
			return 0, err
		}
		if err := session.DropSlot(ctx, name); err != nil {
			return 0, err
		}
	}
	return session.CreateSlot(ctx, name)
}

// undoBootstrap keeps the folder only if the slot cannot be dropped, so that the next start knows the slot.
func (f *follower) undoBootstrap(cause error, l *link, slotIsNew, folderIsNew bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	if id := f.identity.Load(); id != nil && slotIsNew && !errors.Is(cause, source.ErrSlotTaken) {
		session, err := l.session.Host.Open(ctx) // the first may have been cut in mid-statement
		if err == nil {
			err = session.DropSlot(ctx, id.Slot)
			session.Close()
		}
		if err != nil {
			return fmt.Errorf("%w; the slot %s may remain: run walfeed again, or `walfeed drop`", cause, id.Slot)
		}
	}
	f.slotAt.Store(0)
	f.progress.Store(&progress{})
	err := f.store.Close()
	if f.store = nil; err == nil {
		err = storage.Erase(f.cfg.DataDir)
	}
	if err == nil && folderIsNew {
		err = os.Remove(f.cfg.DataDir)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", cause, err)
	}
	return cause
}

func (f *follower) reachConsistent(ctx context.Context, l *link, start pg.LSN) error {
	f.log.Info().Str("slot", f.identity.Load().Slot).Stringer("from", start).Msg("the snapshot builder is BUILDING")
	builder, c, err := f.takeBase(ctx, l.session)
	if err != nil {
		return err
	}
	consistentAt, err := l.session.Mark(ctx)
	if err != nil {
		return err
	}
	builder.Mark(consistentAt)
	f.store.StartFeed(consistentAt)
	if f.decoder, err = decoder.New(builder, c, wal.Position{End: start}, f.decoderOptions()); err != nil {
		return err
	}
	f.publish(nil)
	f.setReason("the snapshot builder is FULL, and reads the WAL up to " + consistentAt.String())
	f.log.Info().Stringer("until", consistentAt).Msg("the snapshot builder is FULL")

	stream, err := l.replica.Stream(ctx, start)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for f.decoder.Position() < consistentAt && err == nil {
		before := stream.Received()
		if err = stream.Receive(f.decode); err == nil && before >= consistentAt && before == stream.Received() {
			_, err = l.session.Mark(ctx) // the point is inside a record whose end is not flushed
		}
		f.publish(stream)
	}
	if err == nil {
		err = f.checkpoint()
	}
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	f.log.Info().Stringer("at", consistentAt).Msg("the snapshot builder is CONSISTENT")
	return f.advanceSlot(ctx, l.session)
}

// takeBase returns a builder in FULL, and the catalog under its base snapshot.
func (f *follower) takeBase(ctx context.Context, session *source.Session) (*snapbuild.Builder, *catalog.Catalog, error) {
	query := session.Querier(ctx)
	dialect, err := catalog.ReadDialect(query)
	if err != nil {
		return nil, nil, err
	}
	// A catalog that is rewritten meanwhile may hide the changes of an open transaction in a file that nobody watches.
	for {
		files, err := catalog.ReadFiles(query)
		if err != nil {
			return nil, nil, err
		}
		builder, err := f.awaitBase(ctx, session)
		if err != nil {
			return nil, nil, err
		}
		c, err := catalog.Read(query, dialect, files, builder)
		if err == nil {
			err = session.End(ctx)
		}
		if err != nil {
			return nil, nil, err
		}
		if now, err := catalog.ReadFiles(query); err != nil || now == files {
			return builder, c, err
		}
	}
}

// awaitBase returns a builder in FULL, and leaves the session in the transaction of its base snapshot.
func (f *follower) awaitBase(ctx context.Context, session *source.Session) (*snapbuild.Builder, error) {
	const quiet, reminder = 250 * time.Millisecond, 30 * time.Second
	fence, err := session.Fence(ctx)
	if err != nil {
		return nil, err
	}
	builder, began := snapbuild.New(fence), time.Now()
	var told []pg.XID
	var toldAt time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := session.Begin(ctx); err != nil {
			return nil, err
		}
		now, err := session.Now(ctx)
		if err != nil {
			return nil, err
		}
		waitingFor := builder.Offer(now.Snapshot)
		if f.waitingFor.Store(&waitingFor); waitingFor == nil {
			return builder, nil
		}
		if err := session.End(ctx); err != nil {
			return nil, err
		}
		if time.Since(began) > quiet && (!slices.Equal(told, waitingFor) && time.Since(toldAt) > time.Second || time.Since(toldAt) > reminder) {
			owners, err := session.Describe(ctx, waitingFor[:min(len(waitingFor), 20)])
			if err != nil {
				return nil, err
			}
			text := "the snapshot builder waits for these transactions to end: " + strings.Join(owners, "; ")
			f.setReason(text)
			f.log.Info().Msg(text)
			told, toldAt = waitingFor, time.Now()
		}
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
