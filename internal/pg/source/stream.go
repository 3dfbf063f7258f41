package source

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/wal"
)

// Replica is a replication connection that has not begun to stream.
type Replica struct {
	SystemID pg.SystemID
	History  History
	Flushed  pg.LSN

	host   Host
	conn   *pgconn.PgConn
	socket *lazySocket
}

// OpenReplica connects for replication, and asks the server who it is.
func (h Host) OpenReplica(ctx context.Context) (*Replica, error) {
	r := &Replica{host: h}
	conn, err := h.server.Connect(ctx, func(config *pgconn.Config) {
		config.RuntimeParams["replication"] = "true"
		r.useLazySocket(config)
	})
	if err != nil {
		return nil, h.explainConnect(err, true)
	}
	r.conn = conn
	if err := r.Identify(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Identify brings SystemID, History and Flushed up to date.
func (r *Replica) Identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, r.conn)
	var history pglogrepl.TimelineHistoryResult
	if err == nil && system.Timeline > 1 {
		if history, err = pglogrepl.TimelineHistory(ctx, r.conn, system.Timeline); sqlState(err) == "58P01" {
			err = nil // pg_resetwal leaves a timeline without a history
		}
	}
	if err == nil {
		r.SystemID, r.Flushed = number[pg.SystemID](system.SystemID), pg.LSN(system.XLogPos)
		r.History, err = parseHistory(history.Content, pg.Timeline(system.Timeline))
	}
	if err != nil {
		return fmt.Errorf("%s does not say who it is: %w", r.host, err)
	}
	return nil
}

// Close ends the connection, unless Stream has taken it over.
func (r *Replica) Close() {
	if r.conn != nil {
		hangUp(r.conn)
	}
}

// hijack takes the connection away from pgx.
func (r *Replica) hijack(ctx context.Context) (net.Conn, error) {
	// After a slow write pgx reads in the background, and ends that with a ping. A physical walsender refuses the
	// ping as SQL, which serves as well as an answer.
	const stateNotSupported = "0A000"
	err := r.conn.SyncConn(ctx)
	for sqlState(err) == stateNotSupported {
		err = r.conn.SyncConn(ctx)
	}
	if err != nil {
		return nil, err
	}
	hijacked, err := r.conn.Hijack()
	if err != nil {
		return nil, err
	}
	r.conn = nil
	return hijacked.Conn, nil
}

// Ways in which a stream ends.
var (
	ErrStreamEnded   = errors.New("the stream has ended")
	ErrTimelineEnded = errors.New("the timeline has ended")
	ErrWALRemoved    = errors.New("the server has removed WAL that walfeed needs")
)

// pagesPerMessage is how much WAL the server reads and sends at once.
const pagesPerMessage = 16

// Stream asks for the WAL from start on.
func (r *Replica) Stream(ctx context.Context, start pg.LSN, geometry wal.Geometry) (*Stream, error) {
	wanted, timeline := start, r.History.OfSegment(start, geometry)
	if timeline != r.History.Present() {
		// The server may lack the timeline's last file. No message must span two, or the end of the one before is lost too.
		start &^= pg.LSN(pagesPerMessage*geometry.Page - 1)
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	// From here on the socket is read directly, so that WAL is decoded where the kernel put it.
	conn, err := r.hijack(ctx)
	if err != nil {
		return nil, err
	}
	s := &Stream{conn: conn, socket: r.socket, received: start, wanted: wanted, server: r.Flushed, heard: time.Now()}
	command := &pgproto3.Query{String: fmt.Sprintf("START_REPLICATION PHYSICAL %s TIMELINE %d", start, timeline)}
	if err := s.send(command); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

const (
	// ReadSize is the size of a buffer for Await. It fits two of the server's largest messages.
	ReadSize = 256 << 10
	// The server hears from walfeed every pulse, and is taken for dead after a silence.
	pulse   = 2 * time.Second
	silence = 15 * time.Second

	messageHeader = 5  // kind, length
	walHeader     = 25 // 'w', start, the server's end, time
)

// Stream is a physical WAL stream. Close may be called from any goroutine, and all else from one.
type Stream struct {
	conn   net.Conn
	socket *lazySocket
	// unread is the part of the last buffer not yet taken, and walLeft how many bytes of the present message are to come.
	unread  []byte
	walLeft int

	received, server pg.LSN
	// wanted is where the WAL that is passed on begins.
	wanted       pg.LSN
	heard, spoke time.Time
}

// Received returns the end of the WAL that has arrived.
func (s *Stream) Received() pg.LSN { return max(s.received, s.wanted) }

// Server returns the end of the server's WAL, as it last said.
func (s *Stream) Server() pg.LSN { return max(s.server, s.received) }

// Close ends the stream at once.
func (s *Stream) Close() { _ = s.conn.Close() }

// Take passes each piece of WAL that has come to take. The pieces lie in the buffer that Await was given.
func (s *Stream) Take(take func(wal []byte)) error {
	for len(s.unread) > 0 {
		if s.walLeft == 0 {
			if whole, err := s.readMessage(); err != nil || !whole {
				return err
			}
			continue
		}
		piece := s.unread[:min(s.walLeft, len(s.unread))]
		unwanted := min(s.Received()-s.received, pg.LSN(len(piece)))
		s.unread, s.walLeft, s.received = s.unread[len(piece):], s.walLeft-len(piece), s.received+pg.LSN(len(piece))
		take(piece[unwanted:])
	}
	return nil
}

// Await reads from the server into buffer, and waits for a pulse at most. The last buffer must still be intact.
func (s *Stream) Await(buffer []byte) error {
	now := time.Now()
	if now.Sub(s.spoke) >= pulse {
		if err := errors.Join(s.report(now.Sub(s.heard) >= silence/3), s.conn.SetReadDeadline(now.Add(pulse))); err != nil {
			return err
		}
		s.spoke = now
	}
	kept := copy(buffer, s.unread)
	n, err := s.socket.readArrived(s.conn, buffer[kept:])
	s.unread = buffer[:kept+n]
	switch {
	case n > 0:
		s.heard = time.Now()
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: %w", ErrStreamEnded, err)
	case now.Sub(s.heard) > silence:
		return fmt.Errorf("the server has been silent for %s", silence)
	}
	return nil
}

// readMessage takes a whole message, or the header of one with WAL. It reports whether unread had that much.
func (s *Stream) readMessage() (bool, error) {
	be := binary.BigEndian
	if len(s.unread) < messageHeader {
		return false, nil
	}
	kind, size, body := s.unread[0], int(be.Uint32(s.unread[1:]))-4, s.unread[messageHeader:]
	if kind == 'd' && size >= walHeader && len(body) >= walHeader && body[0] == 'w' {
		if start := pg.LSN(be.Uint64(body[1:])); start != s.received {
			return false, fmt.Errorf("the server sent WAL from %s where %s was due", start, s.received)
		}
		s.server, s.walLeft, s.unread = max(s.server, pg.LSN(be.Uint64(body[9:]))), size-walHeader, body[walHeader:]
		return true, nil
	}
	if size < 0 || size > ReadSize/2 && len(body) >= walHeader {
		return false, fmt.Errorf("the server sent a message of kind %q and %d bytes", kind, size)
	}
	if len(body) < size {
		return false, nil
	}
	body, s.unread = body[:size], body[size:]
	switch kind {
	case 'd':
		return true, s.answerKeepalive(body)
	case 'c', 'T':
		return true, ErrTimelineEnded
	case 'C':
		return true, errors.New("the server is shutting down")
	case 'E':
		return true, serverError(body)
	}
	return true, nil
}

func (s *Stream) answerKeepalive(body []byte) error {
	if len(body) == 0 || body[0] != pglogrepl.PrimaryKeepaliveMessageByteID {
		return nil
	}
	keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body[1:])
	if err != nil || !keepalive.ReplyRequested {
		return err
	}
	return s.report(false)
}

func serverError(body []byte) error {
	var response pgproto3.ErrorResponse
	if err := response.Decode(body); err != nil {
		return err
	}
	if response.Code == "58P01" {
		return fmt.Errorf("%w (%s)", ErrWALRemoved, response.Message)
	}
	return pgconn.ErrorResponseToPgError(&response)
}

// report gives the received position as written, and none as flushed or applied.
func (s *Stream) report(wantReply bool) error {
	be := binary.BigEndian
	status := be.AppendUint64([]byte{pglogrepl.StandbyStatusUpdateByteID}, uint64(s.received))
	status = be.AppendUint64(append(status, make([]byte, 16)...), uint64(pg.TimestampOf(time.Now())))
	return s.send(&pgproto3.CopyData{Data: wire.AppendBool(status, wantReply)})
}

func (s *Stream) send(message pgproto3.FrontendMessage) error { return sendOn(s.conn, message) }

func sendOn(conn net.Conn, message pgproto3.FrontendMessage) error {
	encoded, err := message.Encode(nil)
	if err == nil {
		err = conn.SetWriteDeadline(time.Now().Add(silence))
	}
	if err == nil {
		_, err = conn.Write(encoded)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrStreamEnded, err)
	}
	return nil
}
