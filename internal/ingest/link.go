package ingest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/walfeed/walfeed/internal/pg/source"
)

// Link is a pair of connections to the primary.
type Link struct {
	Session  *source.Session
	Replica  *source.Replica
	Settings source.Settings
}

// stragglerPatience is how long the other hosts are waited for, once a primary has answered.
const stragglerPatience = 2 * time.Second

// dial connects to the primary among the hosts that accept does not turn down. It asks them all at once, since a former
// primary that has come back looks like any other: only a later timeline elsewhere gives it away.
func (f *Follower) dial(ctx context.Context, accept func(*Link) error) (*Link, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	impatience := time.AfterFunc(time.Hour, cancel)
	defer impatience.Stop()
	answered := sync.OnceFunc(func() { impatience.Reset(stragglerPatience) })
	links, errs := make([]*Link, len(f.hosts)), make([]error, len(f.hosts))
	var dialing sync.WaitGroup
	for i, host := range f.hosts {
		dialing.Go(func() {
			links[i], errs[i] = f.dialHost(ctx, host, f.headStarts[i], accept)
			if errs[i] == nil {
				answered()
			}
		})
	}
	dialing.Wait()

	var chosen *Link
	for _, link := range links {
		if link != nil && (chosen == nil || link.isBetterThan(chosen, f.Folder.Identity())) {
			chosen, link = link, chosen
		}
		if link != nil {
			link.close()
		}
	}
	if chosen == nil {
		return nil, source.NoHost(errs)
	}
	return chosen, nil
}

// openLink returns a link that has only its session.
func openLink(ctx context.Context, host source.Host) (*Link, error) {
	session, err := host.Open(ctx)
	if err != nil {
		return nil, err
	}
	return &Link{Session: session}, nil
}

func (f *Follower) dialHost(ctx context.Context, host source.Host, early *headStart, accept func(*Link) error) (*Link, error) {
	link, err := early.open(ctx, host)
	if err != nil {
		return nil, err
	}
	link.Settings, err = link.Session.Settings(ctx)
	if err == nil {
		err = f.verifyRole(f.Folder.Identity(), link)
	}
	if err == nil {
		err = source.FirstFault(f.source.Faults(&link.Settings))
	}
	if err == nil {
		err = f.openReplica(ctx, link)
	}
	if err == nil {
		err = accept(link)
	}
	if err != nil {
		link.close()
		return nil, err
	}
	return link, nil
}

// openReplica makes sure that the link's second connection has not been sent to a server that is behind its first.
func (f *Follower) openReplica(ctx context.Context, link *Link) error {
	now, err := link.Session.Now(ctx)
	if err != nil {
		return err
	}
	if link.Replica == nil {
		link.Replica, err = f.source.OpenReplica(ctx, link.Session.Host)
	} else {
		err = link.Replica.Identify(ctx)
	}
	if err != nil {
		return err
	}
	if link.Replica.Flushed < min(now.Flushed, now.Inserted) {
		return fmt.Errorf("connections to %s reach different servers, of which one is behind: name each server in --source, or have the balancer send all to one", link.Session.Host)
	}
	return nil
}

// isBetterThan prefers the later timeline, then a standby, which is accepted only if one is asked for, and then the one
// that has the slot.
func (l *Link) isBetterThan(other *Link, id *Identity) bool {
	timeline, othersTimeline := l.Replica.History.Present(), other.Replica.History.Present()
	switch {
	case l.Replica.SystemID != other.Replica.SystemID:
		return false
	case timeline != othersTimeline:
		return timeline > othersTimeline
	case l.Settings.Standby != other.Settings.Standby:
		return l.Settings.Standby
	}
	return id != nil && id.Standby == l.Session.Host.String()
}

func (l *Link) close() {
	if l.Replica != nil {
		l.Replica.Close()
	}
	l.Session.Close()
}

// slotLock is the advisory lock that keeps other walfeeds from the slot.
type slotLock struct {
	// claimants are this walfeed's sessions that may hold the lock on the server.
	claimants []*source.Session
}

// claim takes the lock. A session that went silent in the attempt may have got it, unknown to walfeed.
func (l *slotLock) claim(ctx context.Context, session *source.Session, slot string) error {
	err := session.Claim(ctx, slot, l.claimants...)
	if err == nil {
		l.claimants = nil
	}
	if !errors.Is(err, source.ErrClaimed) {
		l.claimants = append(l.claimants, session)
	}
	return err
}
