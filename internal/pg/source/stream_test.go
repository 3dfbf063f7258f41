package source

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

// lateWriter returns from a write only after the answer has come, as on a machine that is very busy.
type lateWriter struct {
	net.Conn
	late bool
}

func (w *lateWriter) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	if w.late {
		w.late = false
		time.Sleep(200 * time.Millisecond)
	}
	return n, err
}

func TestAConnectionIsTakenOverAfterASlowWrite(t *testing.T) {
	config, err := pgconn.ParseConfig(pgtest.Start(t, 15).URL(pgtest.Superuser, "postgres"))
	if err != nil {
		t.Fatal(err)
	}
	socket, dial := new(lateWriter), config.DialFunc
	config.RuntimeParams["replication"] = "true"
	config.DialFunc = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		socket.Conn, err = dial(ctx, network, address)
		return socket, err
	}
	r := new(Replica)
	if r.conn, err = pgconn.ConnectConfig(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	socket.late = true
	if err := r.Identify(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := r.hijack(t.Context()); err != nil {
		t.Fatal(err)
	}
}
