package postgres

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walfeed/walfeed/sinks"
)

const closeTimeout = 2 * time.Second

// session is the connection to the target. One job at a time runs on it in the background, so the
// server applies a batch while the next is gathered. Its error comes out of the next call.
type session struct {
	conn          *pgconn.PgConn
	inTransaction bool
	running       chan error // nil when the connection is free
	cancel        context.CancelFunc
}

// job is one round of changes: a pipeline of statements, then the larger runs of inserts.
type job struct {
	batch  pgconn.Batch
	checks []check // one for each statement in batch
	copies []copyIn
}

// check is what a statement is for, and how many rows it must find.
type check struct {
	doing string
	rows  int
	// mayMiss allows fewer.
	mayMiss bool
}

const anyRows = -1

type copyIn struct {
	check
	sql  string
	data []byte
}

func newSession(conn *pgconn.PgConn) *session { return &session{conn: conn, cancel: func() {}} }

func (db *session) wait(ctx context.Context) error {
	if db.running == nil {
		return nil
	}
	select {
	case err := <-db.running:
		db.cancel()
		db.running = nil
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (db *session) begin(ctx context.Context) error {
	if err := db.wait(ctx); err != nil || db.inTransaction {
		return err
	}
	db.inTransaction = true
	return db.conn.Exec(ctx, "BEGIN").Close()
}

// send starts a job in the transaction, once the one before it has succeeded.
func (db *session) send(ctx context.Context, work *job) error {
	if len(work.checks)+len(work.copies) == 0 {
		return nil
	}
	if err := db.begin(ctx); err != nil {
		return err
	}
	// The job outlives the call that started it.
	ctx, db.cancel = context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan error, 1)
	db.running = done
	go func() { done <- work.run(ctx, db.conn) }()
	return nil
}

func (j *job) run(ctx context.Context, conn *pgconn.PgConn) error {
	if len(j.checks) > 0 {
		results, err := conn.ExecBatch(ctx, &j.batch).ReadAll()
		for i, c := range j.checks {
			if i == len(results) || results[i].Err != nil {
				return &failed{doing: c.doing, cause: err}
			}
			found := int(results[i].CommandTag.RowsAffected())
			if rows := results[i].Rows; len(rows) == 1 && c.rows != anyRows {
				found, _ = strconv.Atoi(string(rows[0][0])) // a statement of several parts adds them up itself
			}
			if err := c.verify(found); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	for _, c := range j.copies {
		tag, err := conn.CopyFrom(ctx, bytes.NewReader(c.data), c.sql)
		if err != nil {
			return &failed{doing: c.doing, cause: err}
		}
		if err := c.verify(int(tag.RowsAffected())); err != nil {
			return err
		}
	}
	return nil
}

func (c check) verify(found int) error {
	if c.rows == anyRows || found == c.rows || found < c.rows && c.mayMiss {
		return nil
	}
	remedy := "replace its rows with `walfeed sink copy`"
	if found < c.rows {
		remedy += `, or put back what is missing, or set the option missing_rows = "skip"`
	}
	return sinks.Reject(fmt.Errorf("%s reached %d rows where the source had %d, so the target's table differs from the source's: %s",
		c.doing, found, c.rows, remedy))
}

// query runs one statement, in the transaction if there is one, and returns its rows as text.
func (db *session) query(ctx context.Context, sql string, args ...string) ([][][]byte, error) {
	if err := db.wait(ctx); err != nil {
		return nil, err
	}
	result := db.conn.ExecParams(ctx, sql, textParams(args...), nil, nil, nil).Read()
	return result.Rows, result.Err
}

// commit runs a last statement and commits, in one round trip.
func (db *session) commit(ctx context.Context, sql string, args ...string) error {
	if err := db.wait(ctx); err != nil {
		return err
	}
	var batch pgconn.Batch
	batch.ExecParams(sql, textParams(args...), nil, nil, nil)
	if db.inTransaction {
		batch.ExecParams("COMMIT", nil, nil, nil, nil)
	}
	if err := db.conn.ExecBatch(ctx, &batch).Close(); err != nil {
		return &failed{doing: "committing", cause: err}
	}
	db.inTransaction = false
	return nil
}

func (db *session) close() error {
	db.cancel()
	if db.running != nil {
		<-db.running
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := db.conn.Close(ctx)
	select {
	case <-db.conn.CleanupDone():
	case <-ctx.Done():
	}
	return err
}

func textParams(args ...string) [][]byte {
	params := make([][]byte, len(args))
	for i, arg := range args {
		params[i] = append([]byte{}, arg...)
	}
	return params
}
