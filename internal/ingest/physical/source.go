// Package physical is the source that reads the server's physical WAL, and decodes it itself.
//
// A [transport] brings the WAL's bytes. A receiver splits them into records and checks those, one goroutine ahead of
// the decoder, and on a machine with cores to spare has their rows printed ahead too. The events depend on the WAL alone,
// so after a crash they come out the same.
package physical

import (
	"context"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/decoder"
	"github.com/walfeed/walfeed/internal/base/findings"
	"github.com/walfeed/walfeed/internal/ingest"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

type walSource struct {
	*ingest.Core
	// decoder is used only within Pipeline.Use, once anything else runs.
	decoder *decoder.Decoder

	// The rest belongs to the goroutine that streams.
	pageSearch pageSearch
	// removedThrough is the latest landmark that the server was found not to have any more.
	removedThrough pg.LSN
	// slotLoss says why the server gave up the slot, if it has since walfeed started.
	slotLoss string
}

// New returns the physical source.
func New(core *ingest.Core) ingest.Source { return &walSource{Core: core} }

func (s *walSource) Faults(settings *source.Settings) []source.Fault {
	if _, err := wal.LayoutOf(settings.Major); err != nil {
		return []source.Fault{{
			Cause:  fmt.Sprintf("the server is PostgreSQL %d, and this walfeed reads the WAL of %d to %d", settings.Major, wal.OldestMajor, wal.NewestMajor),
			Remedy: "use --mode logical, or another release of walfeed",
		}}
	}
	faults := settings.Faults()
	if !settings.FullPageWrites {
		faults = append(faults, source.Fault{
			Cause:  "full_page_writes is off, so the catalog cannot be followed",
			Remedy: "run ALTER SYSTEM SET full_page_writes = on, SELECT pg_reload_conf() and CHECKPOINT",
		})
	}
	return faults
}

func (s *walSource) OpenReplica(ctx context.Context, host source.Host) (*source.Replica, error) {
	replica, err := host.OpenReplica(ctx)
	if errors.Is(err, source.ErrRefused) {
		err = fmt.Errorf("%w; on a server that allows no physical replication, use --mode logical", err)
	}
	return replica, err
}

func (s *walSource) decoderOptions() decoder.Options {
	return decoder.Options{
		Geometry: s.Folder.Identity().Geometry, Store: s.Folder.Store, Tables: s.Tables, Memory: s.Memory,
		Warn: func(text string) { s.Log.Warn().Msg(text) }, FromStandby: s.Folder.Identity().Standby != "",
	}
}

func (s *walSource) Restore(entries map[string][]byte) (err error) {
	if s.decoder, err = decoder.Restore(entries, s.decoderOptions()); err == nil {
		s.Pipeline.Attach(s.decoder)
	}
	return err
}

func (s *walSource) Stream(ctx context.Context, link *ingest.Link) error {
	stream, err := s.openStream(ctx, link.Session, link.Replica)
	if err != nil {
		return err
	}
	s.Gauges.SetReason("")
	for err == nil {
		err = stream.advance(ctx)
		if err == nil && s.Blocked() {
			err = s.AwaitRoom(ctx, stream.watchdog)
		}
	}
	return stream.end(ctx, err)
}

// Settle has nothing to wait for, since DDL is in the WAL.
func (s *walSource) Settle(_ context.Context, through pg.LSN) (pg.LSN, error) { return through, nil }

// Uninstall has nothing to remove.
func (s *walSource) Uninstall(context.Context, *source.Session, string) error { return nil }

func (s *walSource) Check(ctx context.Context, session *source.Session, settings *source.Settings, found *findings.List) {
	subject := "standby " + session.Host.String()
	if !settings.Standby {
		s.Standbys.Check(ctx, session, found)
		return
	} else if session.Host.WantsStandby() {
		return
	}
	slot, err := session.Slot(ctx, s.Slot)
	switch {
	case found.Failed(subject, err):
	case slot.Restart != 0 && !slot.Lost:
		found.Add(findings.OK, subject, fmt.Sprintf("its slot %s holds WAL from %s, for a failover", s.Slot, slot.Restart), "")
	case s.RestoreCommand != "":
		found.Add(findings.OK, subject, "after a failover, --restore-command brings the WAL that it lacks", "")
	case settings.KeepSize != "0":
		found.Add(findings.OK, subject, fmt.Sprintf("wal_keep_size holds %s of WAL, for a failover", settings.KeepSize), "")
	default:
		found.Add(findings.Warning, subject, fmt.Sprintf("it has neither the slot %s nor a wal_keep_size, so after a failover the WAL that walfeed needs may be gone", s.Slot),
			fmt.Sprintf("run SELECT pg_create_physical_replication_slot('%s', true) there, and walfeed keeps it advanced; or set wal_keep_size", s.Slot))
	}
}
