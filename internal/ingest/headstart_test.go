package ingest

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/walfeed/walfeed/internal/pg/source"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

// replicaOnly is a source that can do nothing but connect.
type replicaOnly struct{ Source }

func (replicaOnly) Faults(*source.Settings) []source.Fault { return nil }

func (replicaOnly) OpenReplica(ctx context.Context, host source.Host) (*source.Replica, error) {
	return host.OpenReplica(ctx)
}

func withHeadStart(t *testing.T, url string) *Follower {
	options := Options{Source: url, DataDir: filepath.Join(t.TempDir(), "data"), Log: zerolog.Nop()}
	f := New(options, func(*Core) Source { return replicaOnly{} })
	if err := f.beginHeadStarts(t.Context()); err != nil {
		t.Fatal(err)
	}
	return f
}

// withLastingHeadStart makes the outcome independent of how long the test takes.
func withLastingHeadStart(t *testing.T, url string) *Follower {
	for {
		if f := withHeadStart(t, url); f.headStarts[0].expiry.Stop() {
			f.headStarts[0].expiry.Reset(time.Hour)
			return f
		}
	}
}

func dial(t *testing.T, f *Follower) *Link {
	link, err := f.dial(t.Context(), func(*Link) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.close)
	return link
}

func TestHeadStart(t *testing.T) {
	server := pgtest.Start(t, pgtest.Newest())
	url := server.URL("postgres", "postgres")
	awaitConnections := func(t *testing.T, count int) {
		server.WaitUntil(t, "postgres", "select count(*) = $1 from pg_stat_activity where application_name = 'walfeed'", count)
	}

	t.Run("is used once, and is not trusted with where the WAL ends", func(t *testing.T) {
		f := withLastingHeadStart(t, url)
		early := f.headStarts[0]
		<-early.done
		server.Exec(t, "postgres", "create table later ()")
		end := server.FlushLSN(t)
		if link := dial(t, f); link != early.link || link.Replica.Flushed < end {
			t.Errorf("the link is the early one: %t, and its WAL ends at %s, want %s", link == early.link, link.Replica.Flushed, end)
		}
		if dial(t, f) == early.link {
			t.Error("the next dial gets the same link")
		}
	})

	t.Run("ends with the follower", func(t *testing.T) {
		awaitConnections(t, 0)
		f := withLastingHeadStart(t, url)
		awaitConnections(t, 2)
		if err := f.Close(nil); err != nil {
			t.Fatal(err)
		}
		awaitConnections(t, 0)
	})

	t.Run("expires", func(t *testing.T) {
		f := withHeadStart(t, url)
		<-f.headStarts[0].done
		awaitConnections(t, 0)
		if dial(t, f) == f.headStarts[0].link {
			t.Error("the dial gets a link that is closed")
		}
	})
}

// If it did, this would outlast the tests' time limit.
func TestASilentHostDoesNotHoldUpAStop(t *testing.T) {
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	url := "postgres://feed@" + silent.Addr().String() + "/app?connect_timeout=86400"

	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := withLastingHeadStart(t, url).dial(stopped, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("the dial gives %v", err)
	}
	if err := withLastingHeadStart(t, url).Close(nil); err != nil {
		t.Error(err)
	}
}
