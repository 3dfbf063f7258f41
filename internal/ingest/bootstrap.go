package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/storage"
)

// beginning is the start of a new feed, which takes several tries if the server goes away meanwhile.
type beginning struct {
	*Follower
	// anew says that the folder may hold a feed, which is to be given up.
	anew bool
	// upgrade is set if the folder goes on in another cluster, which verifyUpgrade must accept.
	upgrade       *Upgrade
	verifyUpgrade func(*Link) error
	// host is the server of the latest try.
	host source.Host
	// touched says that a try has got as far as changing the folder.
	touched bool
	// These say what a first start has made, and must remove if it fails.
	madeDirectory, madeIdentity, madeSlot bool
}

// bootstrap makes the slot, brings a new decoder to CONSISTENT and stores its first checkpoint. With anew,
// it starts a new epoch in a folder that has one. If a first start fails, it leaves no slot and no folder behind.
func (f *Follower) bootstrap(ctx context.Context, anew bool) error {
	return (&beginning{Follower: f, anew: anew}).run(ctx)
}

func (b *beginning) run(ctx context.Context) error {
	away := newOutage(b.Core)
	for {
		serverWentAway, err := b.try(ctx)
		if err == nil {
			return nil
		}
		// A server that has never answered is more likely misnamed than restarting.
		mayPass := b.touched && serverWentAway && !IsFatal(err) && !errors.Is(err, source.ErrRefused)
		if mayPass && ctx.Err() == nil {
			err = cmp.Or(away.wait(ctx, err), b.forgetTry(ctx))
		}
		if err != nil && b.madeIdentity {
			return b.undo(cmp.Or(ctx.Err(), err))
		} else if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func (b *beginning) try(ctx context.Context) (serverWentAway bool, err error) {
	former := b.Folder.Identity()
	link, err := b.dial(ctx, func(link *Link) error {
		if former == nil {
			return nil
		}
		if b.upgrade != nil && !b.touched {
			return b.verifyUpgrade(link)
		}
		return former.verify(b.DataDir, link)
	})
	if err != nil {
		return true, err
	}
	defer link.close()
	b.host = link.Session.Host
	if err = b.begin(ctx, link, former); err == nil {
		return false, nil
	}
	_, probeErr := link.Session.Now(ctx)
	return probeErr != nil || errors.Is(err, ErrResume) || errors.Is(err, source.ErrStreamEnded), err
}

func (b *beginning) begin(ctx context.Context, link *Link, former *Identity) error {
	// The wait for open transactions may be long, and a replication connection is one of few.
	link.Replica.Close()
	id := newIdentity(b.Mode, b.Slot, link)
	if former != nil {
		id.Slot, id.Upgrade = former.Slot, cmp.Or(b.upgrade, former.Upgrade)
	}
	slot, err := b.vetSlot(ctx, link, id.Slot, former != nil)
	if err != nil {
		return err
	}
	if former == nil {
		_, statErr := os.Stat(b.DataDir)
		if err := b.Folder.create(ctx); err != nil {
			return err
		}
		b.madeDirectory, b.madeIdentity, b.madeSlot = statErr != nil, true, !slot.Exists
	}
	b.touched = true
	b.Standbys.flushed.Store(0)
	b.Gauges.setAddress(b.host.String())
	if b.anew {
		err = b.Folder.startOver(id)
	} else {
		err = b.Folder.SaveIdentity(id, storage.Durable)
	}
	if err == nil {
		err = b.Folder.serve(ctx)
	}
	if err == nil {
		err = b.source.Begin(ctx, link, slot)
	}
	if err == nil {
		err = b.Pipeline.Checkpoint()
	}
	if err != nil {
		return err
	}
	b.Log.Info().Stringer("at", b.Folder.Store.Start()).Msg("the snapshot builder is CONSISTENT")
	return b.source.AdvanceSlot(ctx, link.Session, b.Pipeline.Durable())
}

// forgetTry drops what a try that was cut short has decoded.
func (b *beginning) forgetTry(ctx context.Context) error {
	b.Pipeline.detach(0)
	b.Gauges.SetWaitingFor(nil)
	b.anew = true
	return b.Folder.reopen(ctx)
}

// vetSlot claims the slot's name, and fails if a slot of that name is not this folder's to use.
func (b *beginning) vetSlot(ctx context.Context, link *Link, name string, isOwn bool) (source.Slot, error) {
	if _, err := pgtext.NewPrinter(link.Settings.Major, link.Settings.Encoding); err != nil {
		return source.Slot{}, err
	}
	look := func() (source.Slot, error) {
		slot, err := link.Session.Slot(ctx, name)
		if err != nil || !slot.Exists {
			return slot, err
		} else if isOwn {
			return slot, b.source.VetSlot(name, slot, &link.Settings)
		}
		return slot, b.mayTake(slot, &link.Settings)
	}
	// A new folder is refused without waiting for the lock. The slot is read again under it,
	// since its last holder, such as the session of an init that was killed, may have made or moved it.
	if !isOwn {
		if slot, err := look(); err != nil {
			return slot, err
		}
	}
	if err := b.slotLock.claim(ctx, link.Session, name); err != nil {
		return source.Slot{}, err
	}
	return look()
}

// mayTake fails if a new data folder must not use the slot.
func (f *Follower) mayTake(slot source.Slot, settings *source.Settings) error {
	if !slot.Exists {
		return nil
	}
	if err := f.source.VetSlot(f.Slot, slot, settings); err != nil || f.AdoptSlot {
		return err
	}
	return fmt.Errorf("the slot %s already exists, and may be another data folder's: choose another --slot, "+
		"take it over with --adopt-slot, or drop it with `walfeed drop --slot %[1]s`", f.Slot)
}

// undo keeps the folder only if the slot cannot be dropped, so that the next start knows the slot.
func (b *beginning) undo(cause error) error {
	if b.madeSlot && !errors.Is(cause, source.ErrSlotTaken) && b.dropNewSlot() != nil {
		b.Log.Warn().Msgf("the slot %s may remain, and hold WAL: run walfeed again, or `walfeed drop`", b.Slot)
		return cause
	}
	b.Gauges.Slot.Store(0)
	b.Pipeline.detach(0)
	err := b.Folder.close(nil)
	if err == nil {
		err = storage.Erase(b.DataDir)
	}
	if err == nil && b.madeDirectory {
		err = os.Remove(b.DataDir)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", cause, err)
	}
	return cause
}

func (b *beginning) dropNewSlot() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*StopGrace)
	defer cancel()
	session, err := b.host.Open(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	// The first session may have been cut in mid-statement, and be making the slot yet. Its lock says when it is gone.
	if err := b.slotLock.claim(ctx, session, b.Slot); err != nil {
		return err
	}
	if err := session.DropSlot(ctx, b.Slot); err != nil {
		return err
	}
	return b.source.Uninstall(ctx, session, b.Slot)
}
