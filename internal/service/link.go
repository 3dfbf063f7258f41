package service

import (
	"context"

	"github.com/walfeed/walfeed/internal/source"
)

// link is a pair of connections to the primary.
type link struct {
	session  *source.Session
	replica  *source.Replica
	settings source.Settings
}

// dial connects to the first primary among the hosts that accept, if given, does not turn down.
func dial(ctx context.Context, hosts []source.Host, accept func(*link) error) (*link, error) {
	var chosen *link
	_, _, err := source.OpenPrimary(ctx, hosts, func(session *source.Session, settings source.Settings) error {
		if err := settings.Verify(); err != nil {
			return err
		}
		replica, err := session.Host.OpenReplica(ctx)
		if err != nil {
			return err
		}
		if chosen = (&link{session, replica, settings}); accept != nil {
			if err = accept(chosen); err != nil {
				replica.Close()
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return chosen, nil
}

func (l *link) close() {
	l.replica.Close()
	l.session.Close()
}
