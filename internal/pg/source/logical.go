package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walfeed/walfeed/internal/pg"
)

// OpenLogicalReplica is OpenReplica for the logical mode. pg_hba.conf treats the connection as an ordinary one.
func (h Host) OpenLogicalReplica(ctx context.Context) (*Replica, error) {
	r := &Replica{host: h}
	conn, err := h.server.Connect(ctx, func(config *pgconn.Config) {
		applySessionSettings(config)
		config.RuntimeParams["replication"] = "database"
		// PostgreSQL 18 only warns of a publication that is missing.
		config.RuntimeParams["client_min_messages"] = "warning"
		config.RuntimeParams["wal_sender_timeout"] = fmt.Sprint(senderTimeout.Milliseconds())
		r.useLazySocket(config)
	})
	if err != nil {
		return nil, h.explainConnect(err, sqlState(err) != "28000")
	}
	r.conn = conn
	if err := r.Identify(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// CreateLogicalSlot makes a slot for pgoutput, which waits for the transactions that are open. It returns the point
// after which the slot has every commit, and a snapshot as of that point, which lasts until the connection's next use.
func (r *Replica) CreateLogicalSlot(ctx context.Context, name string) (consistentAt pg.LSN, snapshot string, err error) {
	setup, options := "set idle_session_timeout = 0", "EXPORT_SNAPSHOT"
	if majorOf(r.conn) >= 17 {
		setup, options = setup+"; set transaction_timeout = 0", "(SNAPSHOT 'export', FAILOVER)"
	}
	if _, err := Query(ctx, r.conn, setup); err != nil {
		return 0, "", err
	}
	results, err := Query(ctx, r.conn, "CREATE_REPLICATION_SLOT "+QuoteName(name)+" LOGICAL pgoutput "+options)
	if err != nil {
		return 0, "", explainSlotCreation(r.host, name, err)
	}
	row := results[0][0]
	return lsnOf(row[1]), row[2], nil
}

// StreamLogical asks for the transactions that commit after start, and returns once the server has taken the slot.
func (r *Replica) StreamLogical(ctx context.Context, slot string, start pg.LSN, publications []string) (*LogicalStream, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	names := make([]string, len(publications))
	for i, name := range publications {
		names[i] = QuoteName(name)
	}
	// Text is converted by walfeed, as in the physical mode. The server would fail for good at a value with no form in UTF-8.
	if _, err := Query(ctx, r.conn, "set client_encoding = 'SQL_ASCII'"); err != nil {
		return nil, err
	}
	list, err := r.inServerEncoding(ctx, strings.Join(names, ","))
	if err != nil {
		return nil, err
	}
	conn, err := r.hijack(ctx)
	if err != nil {
		return nil, err
	}
	s := newLogicalStream(conn, r.socket, start)
	defer context.AfterFunc(ctx, s.Close)()
	// Under protocol 2, a message from a savepoint that was rolled back can look committed.
	err = s.send(&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', messages 'true', publication_names %s)",
		QuoteName(slot), start, quoteText(list))})
	if err == nil {
		err = s.awaitStart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// inServerEncoding converts a text for a connection on which the server converts nothing.
func (r *Replica) inServerEncoding(ctx context.Context, text string) (string, error) {
	results, err := Query(ctx, r.conn, fmt.Sprintf(`select convert_from('\x%x', 'UTF8')`, text))
	if err != nil {
		return "", err
	}
	return results[0][0][0], nil
}

// BeginAt is Begin and then Now. If exported is not empty, the transaction takes that snapshot.
func (s *Session) BeginAt(ctx context.Context, exported string) (Now, error) {
	statements := []string{"begin isolation level repeatable read read only"}
	if exported != "" {
		statements = append(statements, "set transaction snapshot "+quoteText(exported))
	}
	row, err := s.row(ctx, append(statements, selectNow)...)
	if err != nil {
		return Now{}, err
	}
	return parseNow(row)
}

// MarkWith is Mark for a marker that has a content, by which walfeed knows it in the stream.
func (s *Session) MarkWith(ctx context.Context, content string) (pg.LSN, error) {
	row, err := s.row(ctx, "begin", "select pg_logical_emit_message(true, 'walfeed', "+quoteText(content)+"::text)", "commit", "select pg_current_wal_flush_lsn()")
	if sqlState(err) == "42501" {
		return 0, Refusal("%w; grant the role EXECUTE on pg_logical_emit_message", err)
	} else if err != nil {
		return 0, err
	}
	return lsnOf(row[0]), nil
}
