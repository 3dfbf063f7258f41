package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/storage"
)

// Follower keeps a [Source] connected to the primary, and answers for the feed that it fills.
type Follower struct {
	*Core
	source Source
	// newSource makes the source of the core's mode.
	newSource func(*Core) Source
	hosts     []source.Host
	// headStarts has one for each index of hosts, once Prepare has been called.
	headStarts map[int]*headStart

	unfollowable unfollowableWatch
	lineage      lineage
	slotLock     slotLock
	rows         rowKeeping
	// hasConnected says that a link has passed every check since walfeed started.
	hasConnected bool
}

// New returns a follower that has not touched anything yet.
func New(options Options, newSource func(*Core) Source) *Follower {
	core := &Core{Options: options, Server: newServer(), Gauges: new(Gauges)}
	core.Folder = &Folder{options: &core.Options, gauges: core.Gauges}
	core.Standbys = &StandbyWait{options: &core.Options, folder: core.Folder}
	core.Pipeline = newPipeline(core.Folder)
	core.Gauges.SetReason("walfeed is starting")
	return &Follower{Core: core, source: newSource(core), newSource: newSource}
}

func (f *Follower) parseHosts() (err error) {
	if f.hosts == nil {
		f.hosts, err = source.ParseHosts(f.Source)
	}
	return err
}

// open opens the data folder, if there is one, and reports whether it has a checkpoint.
func (f *Follower) open(ctx context.Context) (started bool, err error) {
	if err = f.parseHosts(); err != nil {
		return false, err
	}
	if started, err = f.Folder.open(ctx); err != nil {
		return false, err
	}
	return started, f.Folder.Identity().verifyMode(f.DataDir, f.Mode)
}

// Close closes the data folder, if it is open. Of its own error and the cause, it returns the one that says more.
// If the cause is a fork, the folder first goes back to that.
func (f *Follower) Close(cause error) error {
	f.discardHeadStarts()
	f.rows.stop()
	if plan, forked := errors.AsType[*forkError](cause); forked {
		cause = cmp.Or(f.returnToFork(plan), ErrForked)
	} else {
		f.dismissReaders()
	}
	return f.Folder.close(cause)
}

// Prepare leaves the follower with an open store and a decoder that is CONSISTENT, ready for Follow.
// Whole rows are kept from then on, until ctx ends.
func (f *Follower) Prepare(ctx context.Context) error {
	if err := f.beginHeadStarts(ctx); err != nil {
		return err
	}
	if err := f.attachDecoder(ctx); err != nil {
		return err
	}
	if err := f.vetExcluded(); err != nil {
		return err
	}
	return f.startKeeper(ctx)
}

func (f *Follower) attachDecoder(ctx context.Context) error {
	started, err := f.open(ctx)
	if err != nil {
		return err
	}
	if !started {
		return f.bootstrap(ctx, false)
	}
	if err := f.loadReach(); err != nil {
		return err
	}
	entries, err := f.Folder.Store.LastCheckpoint()
	if err != nil {
		return err
	}
	if err := f.source.Restore(entries); errors.Is(err, source.ErrRefused) {
		return err
	} else if err != nil {
		return fmt.Errorf("the data folder %s: %w; restore it from a backup, or start a new epoch with `walfeed reset`", f.DataDir, err)
	}
	f.Pipeline.durable.Store(f.Pipeline.Decoded())
	return nil
}

// Init makes the slot and the data folder. If they are there, it checks that they still fit the server.
func (f *Follower) Init(ctx context.Context) error {
	started, err := f.open(ctx)
	if err != nil {
		return err
	}
	if !started {
		return f.bootstrap(ctx, false)
	}
	position := f.Folder.Store.Through()
	f.Pipeline.detach(position)
	if err := f.loadReach(); err != nil {
		return err
	}
	link, err := f.connect(ctx)
	if err != nil {
		return err
	}
	link.close()
	f.Log.Info().Stringer("at", position).Msg("the data folder is CONSISTENT already")
	return nil
}

// Reset gives up the feed, and starts a new epoch at the server's present position.
func (f *Follower) Reset(ctx context.Context) error {
	if err := storage.Inspect(f.DataDir); err != nil {
		return err
	}
	if _, err := f.open(ctx); err != nil {
		return f.explainInUse(err)
	}
	if err := f.bootstrap(ctx, true); err != nil {
		return err
	}
	f.Log.Info().Str("epoch", f.Folder.Identity().Epoch).Msg("a new epoch has begun")
	return nil
}
