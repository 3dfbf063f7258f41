package ingest

import (
	"context"
	"time"

	"github.com/walfeed/walfeed/internal/pg/source"
)

// headStartLasts bounds how long before its dial a host may have been tried. Opening the folder can take any time.
const headStartLasts = time.Second

// headStart logs in to a host while the data folder is opened, since the two usually take about as long.
// It learns nothing that counts: until the folder is locked, another walfeed may take it past what the server has said.
type headStart struct {
	cancel context.CancelFunc
	// Whoever stops expiry owns the link.
	expiry *time.Timer
	done   chan struct{}
	// link lacks its Replica if that was not opened. The dial then does so, or gives the reason.
	link *Link
	err  error
}

// beginHeadStarts begins one for each host. They outlast ctx.
func (f *Follower) beginHeadStarts(ctx context.Context) error {
	if err := f.parseHosts(); err != nil {
		return err
	}
	f.headStarts = map[int]*headStart{}
	for i, host := range f.hosts {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		h := &headStart{cancel: cancel, done: make(chan struct{})}
		h.expiry = time.AfterFunc(headStartLasts, h.discard)
		f.headStarts[i] = h
		go func() {
			defer close(h.done)
			// Of several hosts, most are standbys that will be turned down.
			if h.link, h.err = openLink(ctx, host); h.err == nil && len(f.hosts) == 1 {
				h.link.Replica, _ = f.source.OpenReplica(ctx, host)
			}
		}()
	}
	return nil
}

// open takes the head start's link. If h is nil, has expired or has been taken, it opens a new one.
func (h *headStart) open(ctx context.Context, host source.Host) (*Link, error) {
	if h == nil || !h.expiry.Stop() {
		return openLink(ctx, host)
	}
	defer h.cancel()
	defer context.AfterFunc(ctx, h.cancel)()
	<-h.done
	return h.link, h.err
}

func (h *headStart) discard() {
	h.cancel()
	if <-h.done; h.err == nil {
		h.link.close()
	}
}

func (f *Follower) discardHeadStarts() {
	for _, h := range f.headStarts {
		if h.expiry.Stop() {
			h.discard()
		}
	}
}
