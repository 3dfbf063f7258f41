package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/walfeed/walfeed/internal/config"
	"github.com/walfeed/walfeed/internal/source"
	"github.com/walfeed/walfeed/storage"
)

// Drop drops the slot, and then empties the data folder.
func Drop(ctx context.Context, cfg *config.Config, log zerolog.Logger) (err error) {
	f := newFollower(cfg, log)
	_, err = f.open(ctx)
	hasFolder := f.store != nil
	if errors.Is(err, storage.ErrDamaged) {
		log.Warn().Msgf("the data folder is damaged, so the slot is taken to be %s", cfg.Slot)
		hasFolder, err = true, nil
	}
	if err == nil {
		err = f.dropSlot(ctx)
	}
	if err = cmp.Or(err, f.close()); err != nil || !hasFolder {
		return err
	}
	if err := storage.Erase(cfg.DataDir); err != nil {
		return err
	}
	log.Info().Msgf("the data folder %s is empty", cfg.DataDir)
	return nil
}

func (f *follower) dropSlot(ctx context.Context) error {
	id, name := f.identity.Load(), f.cfg.Slot
	session, _, err := source.OpenPrimary(ctx, f.hosts, func(session *source.Session, _ source.Settings) error {
		if id == nil {
			return nil
		}
		name = id.Slot
		systemID, err := session.SystemID(ctx)
		return cmp.Or(err, id.verifyCluster(f.cfg, session.Host, systemID))
	})
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.Claim(ctx, name, nil); err != nil {
		return err
	}
	slot, err := session.Slot(ctx, name)
	switch {
	case err != nil:
		return err
	case !slot.Exists:
		f.log.Info().Msgf("%s has no slot %s", session.Host, name)
		return nil
	case unusable(name, slot) != nil:
		return fmt.Errorf("the slot %s belongs to a logical consumer or a standby, so it is left alone: name walfeed's own with --slot", name)
	case id != nil && f.store.Through() != 0 && slot.Restart > max(f.store.Through(), id.SlotFound) && len(f.hosts) == 1:
		f.log.Warn().Msgf("the slot %s is ahead of this data folder, so another has taken it over: it is left alone; to drop it all the same, run this command again", name)
		return nil
	}
	if err := session.DropSlot(ctx, name); err != nil {
		return err
	}
	f.log.Info().Msgf("the slot %s is dropped", name)
	return nil
}
