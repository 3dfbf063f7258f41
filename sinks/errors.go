package sinks

import "errors"

// An error that wraps neither of these is taken to be passing, and is retried with backoff.
var (
	// ErrRejected says that the destination will never take one of the events written since the last
	// Commit. walfeed delivers the transactions before that event, then stops the sink at it.
	ErrRejected = errors.New("the destination refuses an event")

	// ErrHalted says that going on would be wrong, as when another writer has taken the destination
	// over. walfeed stops the sink at once.
	ErrHalted = errors.New("the sink cannot go on")
)

// Reject marks err as [ErrRejected] and keeps its text, which should name the cause and the remedy.
func Reject(err error) error { return classified{err, ErrRejected} }

// Halt marks err as [ErrHalted] and keeps its text, which should name the cause and the remedy.
func Halt(err error) error { return classified{err, ErrHalted} }

type classified struct{ cause, class error }

func (c classified) Error() string   { return c.cause.Error() }
func (c classified) Unwrap() []error { return []error{c.cause, c.class} }
