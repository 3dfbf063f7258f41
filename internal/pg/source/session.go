package source

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walfeed/walfeed/internal/pg"
)

// Session is an ordinary connection. Its methods may be called from several goroutines, and take turns.
type Session struct {
	Host Host
	conn *pgconn.PgConn
	turn chan struct{}
}

// quickTimeout is how long a statement that takes no lock may go unanswered before the connection counts as dead.
const quickTimeout = 20 * time.Second

// Open starts a session.
func (h Host) Open(ctx context.Context) (*Session, error) {
	conn, err := h.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &Session{Host: h, conn: conn, turn: make(chan struct{}, 1)}, nil
}

// Close ends the session. A statement in progress, which may never be answered, is cut off.
func (s *Session) Close() {
	select {
	case s.turn <- struct{}{}:
	default:
		_ = s.conn.Conn().Close() // the statement fails, and says so
		s.turn <- struct{}{}
	}
	defer func() { <-s.turn }()
	hangUp(s.conn)
}

// Query runs statements in one round trip, and returns the rows of each as text, in which NULL is empty.
func (s *Session) Query(ctx context.Context, statements ...string) ([][][]string, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	results, err := Query(ctx, s.conn, statements...)
	if err != nil {
		return nil, fmt.Errorf("a query on %s failed: %w", s.Host, err)
	}
	return results, nil
}

// Query is [Session.Query] on a plain connection.
func Query(ctx context.Context, conn *pgconn.PgConn, statements ...string) ([][][]string, error) {
	// Each row is converted as it comes, since a large catalog's would take twice the memory otherwise.
	var texts [][][]string
	results := conn.Exec(ctx, strings.Join(statements, ";\n"))
	for results.NextResult() {
		var rows [][]string
		result := results.ResultReader()
		for result.NextRow() {
			values := make([]string, len(result.Values()))
			for i, value := range result.Values() {
				values[i] = string(value)
			}
			rows = append(rows, values)
		}
		_, _ = result.Close() // results has its error too
		texts = append(texts, rows)
	}
	if err := results.Close(); err != nil {
		return nil, err
	}
	return texts, nil
}

// Querier returns Query, bound to a context.
func (s *Session) Querier(ctx context.Context) func(...string) ([][][]string, error) {
	return func(statements ...string) ([][][]string, error) { return s.Query(ctx, statements...) }
}

// quick returns the rows of the last of some statements that do not wait.
func (s *Session) quick(ctx context.Context, statements ...string) ([][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	results, err := s.Query(ctx, statements...)
	if err != nil {
		return nil, err
	}
	return results[len(results)-1], nil
}

var errNoRow = errors.New("the server's answer has no row")

func (s *Session) row(ctx context.Context, statements ...string) ([]string, error) {
	rows, err := s.quick(ctx, statements...)
	if err != nil {
		return nil, err
	} else if len(rows) == 0 {
		return nil, errNoRow
	}
	return rows[0], nil
}

func number[T ~int | ~uint32 | ~uint64](text string) T {
	n, _ := strconv.ParseUint(text, 10, 64) // the server printed it
	return T(n)
}

// lsnOf returns 0 for NULL.
func lsnOf(text string) pg.LSN {
	lsn, _ := pg.ParseLSN(text)
	return lsn
}

// SystemID returns the cluster's identifier.
func (s *Session) SystemID(ctx context.Context) (pg.SystemID, error) {
	row, err := s.row(ctx, "select system_identifier from pg_control_system()")
	if err != nil {
		return 0, err
	}
	signed, err := strconv.ParseInt(row[0], 10, 64)
	return pg.SystemID(signed), err
}

// Now is the server's state at one moment.
type Now struct {
	Snapshot pg.Snapshot
	// Inserted is read after the snapshot was taken, so it is past every commit that the snapshot sees.
	Inserted, Flushed pg.LSN
	Time              pg.Timestamp
	// Standby says that Inserted is the replay position, and that Snapshot does not list the running transactions.
	Standby bool
}

const selectNow = "select pg_current_snapshot(), " + InsertedLSN + ", " + flushedLSN + ", " +
	"(extract(epoch from clock_timestamp() - '2000-01-01Z') * 1000000)::int8, pg_is_in_recovery()"

func parseNow(row []string) (Now, error) {
	snapshot, err := pg.ParseSnapshot(row[0])
	micros, _ := strconv.ParseInt(row[3], 10, 64) // the server printed it
	return Now{Snapshot: snapshot, Inserted: lsnOf(row[1]), Flushed: lsnOf(row[2]), Time: pg.Timestamp(micros), Standby: row[4] == "t"}, err
}

// Now takes a snapshot, unless the session's transaction has one, and reads the WAL's positions.
func (s *Session) Now(ctx context.Context) (Now, error) {
	row, err := s.row(ctx, selectNow)
	if err != nil {
		return Now{}, err
	}
	return parseNow(row)
}

// Begin starts a read-only transaction that keeps one snapshot.
func (s *Session) Begin(ctx context.Context) error {
	_, err := s.quick(ctx, "begin isolation level repeatable read read only")
	return err
}

// End ends the transaction.
func (s *Session) End(ctx context.Context) error {
	_, err := s.quick(ctx, "rollback")
	return err
}

// Export begins a transaction and exports its snapshot, for as long as the session lasts.
func (s *Session) Export(ctx context.Context) (name string, now Now, err error) {
	if err := s.RequirePrimary(ctx, "a session that imports its snapshot can see later commits too"); err != nil {
		return "", Now{}, err
	}
	row, err := s.row(ctx, "begin isolation level repeatable read read only", selectNow+", pg_export_snapshot()")
	if err != nil {
		return "", Now{}, err
	}
	now, err = parseNow(row)
	return row[5], now, err
}

// Fence commits a transaction and returns its xid.
func (s *Session) Fence(ctx context.Context) (pg.XID, error) {
	row, err := s.row(ctx, "select pg_current_xact_id()")
	if err != nil {
		return 0, err
	}
	return number[pg.XID](row[0]), nil
}

// Mark commits a marker, which flushes all WAL before it. It returns a flushed point at or after the marker's end.
func (s *Session) Mark(ctx context.Context) (pg.LSN, error) {
	if err := s.RequirePrimary(ctx, "it cannot tell what its primary has committed"); err != nil {
		return 0, err
	}
	row, err := s.row(ctx, "begin", "select pg_logical_emit_message(true, 'walfeed', '')", "commit", "select pg_current_wal_flush_lsn()")
	if sqlState(err) == "42501" {
		return 0, Refusal("%w; grant the role EXECUTE on pg_logical_emit_message", err)
	} else if err != nil {
		return 0, err
	}
	return lsnOf(row[0]), nil
}

// Flush makes sure that the WAL is flushed up to lsn, if that much has been inserted, and returns the flush position.
func (s *Session) Flush(ctx context.Context, lsn pg.LSN) (pg.LSN, error) {
	now, err := s.Now(ctx)
	if err == nil && now.Flushed < lsn && lsn <= now.Inserted {
		now.Flushed, err = s.Mark(ctx)
	}
	return now.Flushed, err
}

// Describe says who runs each of some transactions, as far as the role may know.
func (s *Session) Describe(ctx context.Context, xids []pg.XID) ([]string, error) {
	rows, err := s.quick(ctx,
		`select backend_xid::text, concat_ws(', ', 'pid ' || pid, 'role ' || usename, 'database ' || datname, 'since ' || xact_start::timestamptz(0))
		 from pg_stat_activity where backend_xid is not null
		 union all select transaction::text, 'prepared as ' || quote_literal(gid) || ', database ' || database from pg_prepared_xacts`)
	owners := map[pg.ShortXID]string{}
	for _, row := range rows {
		owners[number[pg.ShortXID](row[0])] = " (" + row[1] + ")"
	}
	var texts []string
	for _, xid := range xids {
		texts = append(texts, fmt.Sprint(xid, owners[pg.ShortXID(xid)]))
	}
	return texts, err
}
