package delivery

import (
	"sort"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/serve/status"
	"github.com/walfeed/walfeed/sinks"
)

const (
	// silenceShownAfter is how long a call may take before the status says what it waits for.
	silenceShownAfter = 5 * time.Second
	// warningRepeatsAfter keeps a destination that fails at every other try from filling the log.
	warningRepeatsAfter = time.Minute
)

// monitor keeps a sink's status. Its figures count only what the destination has accepted: what a Commit has covered,
// or what the sink has reported. It is told by the sink's goroutines, and read by any.
type monitor struct {
	log zerolog.Logger

	mutex  sync.Mutex
	report status.Sink
	// acceptedThrough is the point in the feed up to which the destination lacks nothing, and 0 if that is not known.
	acceptedThrough pg.LSN
	// sent and accepted count this connection's events. unaccepted has the transactions that end between the two.
	sent, accepted uint64
	unaccepted     []sentUnit

	failure failure
	// awaited is what the sink's goroutine has been waiting for since awaitedSince, or "".
	awaited      string
	awaitedSince time.Time

	lastWarning  string
	lastWarnedAt time.Time
	// owesGoodNews says that the log's last word was not that the sink is open.
	owesGoodNews bool
}

// sentUnit is a transaction or a lone message. Its last event was the end-th that was sent.
type sentUnit struct {
	lsn pg.LSN
	end uint64
}

// failure says why a sink shows as retrying.
type failure uint8

const (
	noFailure failure = iota
	// failedTry is one that the sink repeats by itself. It is over when the call returns.
	failedTry
	// failedConnection made walfeed close the sink. Opening some sinks proves nothing,
	// so it is over only when the destination has taken something, or lacks nothing.
	failedConnection
)

func (m *monitor) update(change func(*status.Sink)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	change(&m.report)
}

// reset is for a sink that is about to start, or to stay paused, after a point in the feed.
func (m *monitor) reset(state status.SinkState, after pg.LSN) {
	m.update(func(s *status.Sink) {
		s.State, s.Position, s.StoppedAt, s.Copy = state, after, 0, nil
		m.acceptedThrough, m.failure = after, noFailure
		m.sent, m.accepted, m.unaccepted = 0, 0, nil
	})
}

// resumed says that a new connection goes on after a point. What an earlier one sent up to there did arrive.
func (m *monitor) resumed(after pg.LSN) {
	m.update(func(*status.Sink) {
		for _, unit := range m.unaccepted {
			if unit.lsn <= after {
				m.accept(unit.end)
				m.recover()
			}
		}
		m.acceptedThrough, m.sent, m.accepted, m.unaccepted = after, 0, 0, nil
	})
}

// streaming says that the sink is open, and follows the feed.
func (m *monitor) streaming() {
	m.update(func(s *status.Sink) {
		s.State, s.Copy = status.SinkStreaming, nil
		if m.failure == noFailure {
			m.recover()
		}
	})
}

// sending must come before the events are written, since the sink may report some as accepted at once.
func (m *monitor) sending(events []sinks.Event) {
	m.update(func(*status.Sink) {
		for i := range events {
			if e := &events[i]; e.EndsUnit() && e.Op != sinks.OpSnapshotEnd {
				m.unaccepted = append(m.unaccepted, sentUnit{lsn: e.LSN, end: m.sent + uint64(i) + 1})
			}
		}
		m.sent += uint64(len(events))
	})
}

// accept counts the events up to the end-th as accepted.
func (m *monitor) accept(end uint64) {
	if end <= m.accepted {
		return
	}
	m.report.Events += end - m.accepted
	m.accepted = end
	covered := sort.Search(len(m.unaccepted), func(i int) bool { return m.unaccepted[i].end > end })
	if covered > 0 {
		m.acceptedThrough = m.unaccepted[covered-1].lsn
	}
	// Moving the rest keeps the list's memory, but would be quadratic for a sink that accepts a few units at a time.
	if rest := m.unaccepted[covered:]; len(rest) <= 8*covered {
		m.unaccepted = append(m.unaccepted[:0], rest...)
	} else {
		m.unaccepted = rest
	}
}

// reportAccepted serves [sinks.Reporter.Accepted].
func (m *monitor) reportAccepted(events int) {
	m.update(func(*status.Sink) {
		m.accept(min(m.accepted+uint64(max(events, 0)), m.sent))
		m.awaitedSince = time.Now()
		if events > 0 || m.failure == failedTry {
			m.recover()
		}
	})
}

// committed says that the destination has all that was sent, and with it the feed up to lsn.
func (m *monitor) committed(lsn pg.LSN) {
	m.update(func(s *status.Sink) {
		tookEvents := m.sent > m.accepted
		m.accept(m.sent)
		s.Position, m.acceptedThrough = lsn, lsn
		if tookEvents {
			m.recover()
		}
	})
}

// passed says that all that the feed has for the sink up to lsn was sent.
func (m *monitor) passed(lsn pg.LSN) {
	m.update(func(*status.Sink) {
		if m.accepted == m.sent {
			m.acceptedThrough = lsn
		}
	})
}

// caughtUp says that there is nothing to send or to commit up to lsn, the feed's end.
func (m *monitor) caughtUp(lsn pg.LSN) {
	m.update(func(s *status.Sink) {
		s.Position, m.acceptedThrough = lsn, lsn
		if m.failure != failedTry { // the sink is still trying something by itself, and will say when it has succeeded
			m.recover()
		}
	})
}

// copied says that the sink has taken more rows of a copy. It may commit none of them for hours,
// so this is all the proof that there is of its recovery.
func (m *monitor) copied(change func(*status.Copy)) {
	m.update(func(s *status.Sink) {
		change(s.Copy)
		m.recover()
	})
}

func (m *monitor) recover() {
	m.failure = noFailure
	if m.owesGoodNews {
		m.owesGoodNews = false
		m.log.Info().Stringer("after", m.acceptedThrough).Msg("the sink is open")
	}
}

// failed notes a failure after which there is another try, at nextTry if that is not zero.
func (m *monitor) failed(kind failure, cause error, nextTry time.Time) {
	m.update(func(s *status.Sink) {
		now := time.Now()
		s.Error, s.ErrorTime, s.NextTry = cause.Error(), now, nextTry
		s.Errors++
		m.failure = max(m.failure, kind)
		if kind == failedConnection {
			s.Copy = nil
		}
		if s.Error != m.lastWarning || !m.owesGoodNews && now.Sub(m.lastWarnedAt) > warningRepeatsAfter {
			m.lastWarning, m.lastWarnedAt, m.owesGoodNews = s.Error, now, true
			m.log.Warn().Msgf("delivery has failed, and is being tried again: %v", cause)
		}
	})
}

// stopped notes a failure after which there is no other try.
func (m *monitor) stopped(state status.SinkState, cause error, refusedAt pg.LSN) {
	m.update(func(s *status.Sink) {
		s.State, s.Error, s.ErrorTime, s.StoppedAt, s.Copy = state, cause.Error(), time.Now(), refusedAt, nil
		s.Errors++
		m.failure, m.owesGoodNews = noFailure, true
	})
}

// await runs a call that may take long, and says meanwhile what it waits for. Such calls may nest.
func (m *monitor) await(what string, call func() error) error {
	var outer string
	m.update(func(*status.Sink) { outer, m.awaited, m.awaitedSince = m.awaited, what, time.Now() })
	err := call()
	m.update(func(*status.Sink) {
		m.awaited, m.awaitedSince = outer, time.Now()
		if err == nil && outer == "" && m.failure == failedTry {
			m.recover()
		}
	})
	return err
}

// read returns the status without its lag, and the point from which that is measured.
func (m *monitor) read(now time.Time) (report status.Sink, acceptedThrough pg.LSN) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	report = m.report
	if report.Copy != nil {
		report.Copy = new(*report.Copy)
	}
	if m.failure != noFailure {
		report.State = status.SinkRetrying
		return report, m.acceptedThrough
	}
	report.NextTry = time.Time{}
	if m.awaited != "" && now.Sub(m.awaitedSince) >= silenceShownAfter {
		report.WaitingFor, report.WaitingSince = m.awaited, m.awaitedSince
		if report.State == status.SinkStreaming {
			report.State = status.SinkWaiting
		}
	}
	return report, m.acceptedThrough
}
