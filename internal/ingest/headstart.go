package ingest

import (
	"context"

	"github.com/walfeed/walfeed/internal/pg/source"
)

// headStart logs in to a host while the data folder is opened, since the two take about as long.
// It learns nothing that counts: until the folder is locked, another walfeed may take it past what the server has said.
type headStart struct {
	cancel context.CancelFunc
	done   chan struct{}
	// link lacks its Replica if that could not be opened. The next try gives the reason.
	link *Link
	err  error
}

// beginHeadStart returns one that only finish or abandon ends.
func (f *Follower) beginHeadStart(ctx context.Context, host source.Host) *headStart {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	h, openReplica := &headStart{cancel: cancel, done: make(chan struct{})}, f.source.OpenReplica
	go func() {
		defer close(h.done)
		if h.link, h.err = openLink(ctx, host); h.err == nil {
			h.link.Replica, _ = openReplica(ctx, host)
		}
	}()
	return h
}

// finish waits for the link, which is then the caller's. When ctx ends, the login is given up.
func (h *headStart) finish(ctx context.Context) (*Link, error) {
	defer h.cancel()
	defer context.AfterFunc(ctx, h.cancel)()
	<-h.done
	return h.link, h.err
}

func (h *headStart) abandon() {
	h.cancel()
	if <-h.done; h.err == nil {
		h.link.close()
	}
}
