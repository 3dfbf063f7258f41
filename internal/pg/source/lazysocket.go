package source

import (
	"context"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	socketBuffer = 512 << 10
	// A read of less than fullRead has drained the socket.
	fullRead = 64 << 10

	shortestNap = time.Millisecond
	longestNap  = 40 * time.Millisecond
)

// lazySocket reads much at a time. It lies under TLS, whose reads are each one record of at most 16 KiB.
//
// A reader of pgoutput that wakes for each message costs the server two thirds of its speed on small transactions,
// so while the socket is lazy, it naps whenever it has been drained. The server's kernel joins messages into large packets
// only while this side is full, so naps grow until one of them fills a read.
type lazySocket struct {
	net.Conn
	lazy bool

	buffer, unread []byte
	drained        bool
	nap            time.Duration
}

// useLazySocket puts one under the connection that config is about to open.
func (r *Replica) useLazySocket(config *pgconn.Config) {
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil || r.conn != nil { // a later one only cancels a command
			return conn, err
		}
		r.socket = &lazySocket{Conn: conn}
		return r.socket, nil
	}
}

func (s *lazySocket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if len(p) >= 2*fullRead {
			return s.receive(p) // a large read needs no buffer in between
		}
		if s.buffer == nil {
			s.buffer = make([]byte, socketBuffer)
		}
		n, err := s.receive(s.buffer)
		if s.unread = s.buffer[:n]; n == 0 {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *lazySocket) receive(p []byte) (int, error) {
	naps := s.lazy && s.drained
	if naps {
		time.Sleep(max(s.nap, shortestNap))
	}
	n, err := readSocket(s.Conn, p)
	switch {
	case !s.lazy:
		s.nap = 0
	case naps && n < len(p):
		s.nap = min(2*max(s.nap, shortestNap), longestNap)
	case naps:
		s.nap -= s.nap / 8
	}
	s.drained = n < fullRead
	return n, err
}

// readArrived reads from conn, which is the socket or TLS over it, until p is full or all that has arrived is read.
func (s *lazySocket) readArrived(conn net.Conn, p []byte) (total int, err error) {
	for more := true; more; more = err == nil && total < len(p) && len(s.unread) > 0 {
		var n int
		n, err = conn.Read(p[total:])
		total += n
	}
	return total, err
}
