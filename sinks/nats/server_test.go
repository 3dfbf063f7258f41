package nats

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walfeed/walfeed/internal/pgtest"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// server is a real nats-server.
type server struct {
	tb           testing.TB
	address, dir string
	process      *pgtest.Process
}

func startServer(tb testing.TB, config string) *server {
	s := &server{tb: tb, address: fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort()), dir: tb.TempDir()}
	config = fmt.Sprintf("listen: %q\njetstream { store_dir: %q }\n%s\n", s.address, s.dir, config)
	must(tb, os.WriteFile(filepath.Join(s.dir, "conf"), []byte(config), 0o600))
	s.start()
	tb.Cleanup(func() { s.process.Kill() })
	return s
}

func (s *server) start() {
	program := pgtest.Program(s.tb, "nats-server", pgtest.Package{Apt: "nats-server"})
	var err error
	s.process, err = pgtest.Spawn(exec.Command(program, "-c", filepath.Join(s.dir, "conf"), "-l", filepath.Join(s.dir, "log")))
	must(s.tb, err)
	for deadline := time.Now().Add(time.Minute); !s.process.Exited() && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", s.address); err == nil {
			must(s.tb, conn.Close())
			return
		}
	}
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	s.tb.Fatalf("nats-server did not start:\n%s", log)
}

func (s *server) stop() {
	s.process.Signal(syscall.SIGINT)
	_ = s.process.Wait()
}

func (s *server) url() string { return "nats://" + s.address + "/shop.cdc" }

func (s *server) client() jetstream.JetStream {
	conn, err := nats.Connect(s.address, nats.NoReconnect())
	must(s.tb, err)
	s.tb.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(s.tb, err)
	return js
}

func (s *server) stream() jetstream.Stream {
	stream, err := s.client().Stream(s.tb.Context(), "shop_cdc")
	must(s.tb, err)
	return stream
}

func (s *server) messages(yield func(jetstream.Msg) bool) {
	stream := s.stream()
	consumer, err := stream.CreateConsumer(s.tb.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1, AckWait: time.Hour})
	must(s.tb, err)
	for left := stream.CachedInfo().State.Msgs; left > 0; {
		batch, err := consumer.Fetch(int(min(left, 1000)))
		must(s.tb, err)
		before := left
		for message := range batch.Messages() {
			if left--; !yield(message) {
				return
			}
		}
		if must(s.tb, batch.Error()); left == before {
			s.tb.Fatalf("%d messages did not come", left)
		}
	}
}

func (s *server) ids() (ids []string) {
	for message := range s.messages {
		ids = append(ids, message.Headers().Get(jetstream.MsgIDHeader))
	}
	return ids
}
