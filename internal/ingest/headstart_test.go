package ingest

import (
	"context"
	"net"
	"path/filepath"
	"testing"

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

func TestHeadStart(t *testing.T) {
	server := pgtest.Start(t, pgtest.Newest())
	const connections = "select count(*) from pg_stat_activity where application_name = 'walfeed'"

	t.Run("is used, and is not trusted with where the WAL ends", func(t *testing.T) {
		f := withHeadStart(t, server.URL("postgres", "postgres"))
		early := f.headStarts[0]
		<-early.done
		server.Exec(t, "postgres", "create table later ()")
		end := server.FlushLSN(t)
		link, err := f.dial(t.Context(), func(*Link) error { return nil })
		if err != nil {
			t.Fatal(err)
		}
		defer link.close()
		if link != early.link || link.Replica.Flushed < end {
			t.Errorf("the link is the early one: %t, and its WAL ends at %s, want %s", link == early.link, link.Replica.Flushed, end)
		}
	})

	t.Run("leaves no connection if it is not used", func(t *testing.T) {
		server.WaitUntil(t, "postgres", "select ("+connections+") = 0")
		f := withHeadStart(t, server.URL("postgres", "postgres"))
		server.WaitUntil(t, "postgres", "select ("+connections+") = 2")
		if err := f.Close(nil); err != nil {
			t.Fatal(err)
		}
		server.WaitUntil(t, "postgres", "select ("+connections+") = 0")
	})
}

func TestASilentHostDoesNotHoldUpAStop(t *testing.T) {
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	url := "postgres://feed@" + silent.Addr().String() + "/app?connect_timeout=0"

	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := withHeadStart(t, url).dial(stopped, nil); err == nil {
		t.Error("a silent host is followed")
	}
	if err := withHeadStart(t, url).Close(nil); err != nil {
		t.Error(err)
	}
}
