package ingest

import "context"

// headStart logs in to a host while the data folder is opened, since the two take about as long.
// It learns nothing that counts: until the folder is locked, another walfeed may take it past what the server has said.
type headStart struct {
	cancel context.CancelFunc
	done   chan struct{}
	// link lacks its Replica if that could not be opened. The next try gives the reason.
	link *Link
	err  error
}

// beginHeadStarts begins one for each host. They outlast ctx, until the next dial takes them or the follower is closed.
func (f *Follower) beginHeadStarts(ctx context.Context) error {
	if err := f.parseHosts(); err != nil {
		return err
	}
	for _, host := range f.hosts {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		h := &headStart{cancel: cancel, done: make(chan struct{})}
		f.headStarts = append(f.headStarts, h)
		go func() {
			defer close(h.done)
			if h.link, h.err = openLink(ctx, host); h.err == nil {
				h.link.Replica, _ = f.source.OpenReplica(ctx, host)
			}
		}()
	}
	return nil
}

// finish waits for the link, which is then the caller's. When ctx ends, the login is given up.
func (h *headStart) finish(ctx context.Context) (*Link, error) {
	defer h.cancel()
	defer context.AfterFunc(ctx, h.cancel)()
	<-h.done
	return h.link, h.err
}

func (f *Follower) abandonHeadStarts() {
	for _, h := range f.headStarts {
		h.cancel()
		if <-h.done; h.err == nil {
			h.link.close()
		}
	}
	f.headStarts = nil
}
