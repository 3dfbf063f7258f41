package tablecopy

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// Reading ahead stops at aheadTables past the front, and while aheadBytes wait for the caller.
	aheadTables = 64
	aheadBytes  = 16 << 20
	// A table is read ahead if it takes up to smallTable on the server, and up to smallTableText as rows.
	smallTable     = 2 << 20
	smallTableText = 8 << 20
	// queuedBytes of the front's rows may wait for the caller.
	queuedBytes = 2 << 20
	// reconnectAfter is how long to do without a session that the server refused.
	reconnectAfter = 10 * time.Second
)

// worker is a goroutine with at most one session.
type worker struct {
	*Run
	session *session
}

type task uint8

const (
	noTask task = iota
	taskSurvey
	taskLead
	taskHelp
	taskReadAhead
)

// due returns the most urgent task that nobody has. The lock must be held.
func (r *Run) due() (task, *job) {
	switch {
	case !r.surveying:
		return taskSurvey, nil
	case !r.surveyed || r.front == len(r.jobs):
		return noTask, nil
	}
	switch j := r.jobs[r.front]; {
	case !j.taken:
		return taskLead, j
	case j.source != nil && !j.alone && j.claimed < j.ranges && j.helpers < j.ranges-1:
		return taskHelp, j
	}
	for ; r.ahead < min(len(r.jobs), r.front+aheadTables) && r.buffered < aheadBytes; r.ahead++ {
		if j := r.jobs[r.ahead]; !j.taken && j.estimate <= smallTable {
			return taskReadAhead, j
		}
	}
	return noTask, nil
}

func (w *worker) work() {
	defer w.disconnect()
	for w.session != nil || w.connect() {
		t, j := w.claim()
		switch t {
		case noTask:
			return
		case taskSurvey:
			w.survey()
		case taskLead:
			w.finish(j, w.lead(j))
		case taskHelp:
			w.finish(j, w.help(j))
		case taskReadAhead:
			w.readAhead(j)
		}
		if !w.session.reset(w.ctx) {
			w.disconnect()
		}
	}
}

// connect opens a session once there is work that no other is free for. It returns false when the run ends.
func (w *worker) connect() bool {
	for {
		w.mu.Lock()
		err := w.await(w.ctx, func() bool {
			t, _ := w.due()
			return t != noTask && w.idle == 0 && !w.connecting
		})
		w.connecting = w.connecting || err == nil
		w.mu.Unlock()
		if err != nil {
			return false
		}
		w.session, err = openSession(w.ctx, w.options)
		w.update(func() {
			if w.connecting = false; err == nil {
				w.sessions++
				w.idle++
			} else if w.sessions == 0 {
				w.cancel(fmt.Errorf("connect to copy tables: %w", err))
			}
		})
		if err == nil {
			w.session.countedIdle = true
			return true
		}
		select {
		case <-w.ctx.Done():
		case <-time.After(reconnectAfter):
		}
	}
}

func (w *worker) disconnect() {
	if w.session != nil {
		w.session.close()
		w.session = nil
		w.update(func() { w.sessions-- })
	}
}

// claim waits for a task and takes it. It returns noTask when the run ends.
func (w *worker) claim() (t task, j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.session.countedIdle {
		w.idle++
	}
	err := w.await(w.ctx, func() bool {
		t, j = w.due()
		return t != noTask
	})
	w.idle--
	w.session.countedIdle = false
	w.changed.Broadcast()
	switch {
	case err != nil:
		return noTask, nil
	case t == taskSurvey:
		w.surveying = true
	case t == taskHelp:
		j.helpers++
	case t == taskReadAhead:
		w.ahead++
		j.taken = true
	default:
		j.taken = true
		j.ctx, j.cancel = context.WithCancel(w.ctx)
	}
	return t, j
}

func (w *worker) survey() {
	if err := w.session.survey(w.ctx, w.jobs); err != nil {
		w.cancel(fmt.Errorf("list the tables to copy: %w", err))
		return
	}
	w.update(func() { w.surveyed = true })
}

func (w *worker) finish(j *job, err error) {
	if err != nil {
		w.update(func() { w.fail(j, fmt.Errorf("copy table %s: %w", j.label(), err)) })
	}
}

func (j *job) label() string {
	switch {
	case j.source != nil && j.source.name != "":
		return j.source.name
	case j.name != "":
		return j.name
	}
	return fmt.Sprint("with OID ", j.oid)
}

func (w *worker) lead(j *job) error {
	s, err := w.session.open(j.ctx, j.oid, j.name, true)
	if err != nil {
		return err
	}
	if s.ranges > 1 {
		if err := w.session.export(j.ctx, s); err != nil {
			return err
		}
	}
	w.update(func() {
		if j.source, j.ranges = s, s.ranges; s.table == nil {
			j.claimed, j.delivered = s.ranges, s.ranges
		}
	})
	return w.readRanges(j, s)
}

// help joins the front's copy. A range is claimed only after that, and the leader holds its lock until
// all are claimed, so the table is locked without a break.
func (w *worker) help(j *job) error {
	w.mu.Lock()
	s := j.source
	w.mu.Unlock()
	if s == nil || w.session.join(w.ctx, s) != nil {
		w.update(func() { j.alone = true })
		return nil
	}
	return w.readRanges(j, s)
}

func (w *worker) readRanges(j *job, s *source) error {
	for {
		w.mu.Lock()
		n := j.claimed
		if j.err != nil || n == j.ranges {
			w.mu.Unlock()
			return nil
		}
		j.claimed++
		w.mu.Unlock()
		if err := w.session.read(j.ctx, s, n, func(b *batch) error { return w.deliver(j, b) }); err != nil {
			return err
		}
	}
}

// deliver queues a batch once there is room.
func (r *Run) deliver(j *job, b *batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.await(j.ctx, func() bool {
		queued := 0
		for _, waiting := range j.queue {
			queued += max(len(waiting.text), batchBytes/2)
		}
		return queued < queuedBytes
	})
	if err == nil {
		r.push(j, b)
	}
	return err
}

var errNotSmall = errors.New("the table is too large to read ahead")

func (w *worker) readAhead(j *job) {
	var read []*batch
	s, err := w.session.open(w.ctx, j.oid, j.name, false)
	if err == nil && s.bytes > smallTable {
		err = errNotSmall
	}
	if size := 0; err == nil && s.table != nil {
		err = w.session.read(w.ctx, s, 0, func(b *batch) error {
			if read, size = append(read, b), size+len(b.text); size > smallTableText {
				return errNotSmall
			}
			return nil
		})
	}
	w.update(func() {
		if j.taken = err == nil; !j.taken {
			return
		}
		if j.source, j.ranges, j.claimed = s, 1, 1; s.table == nil {
			j.delivered = 1
		}
		for _, b := range read {
			w.push(j, b)
		}
	})
}
