package sinks

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestClassKeepsTextAndCause(t *testing.T) {
	for class, classify := range map[error]func(error) error{ErrRejected: Reject, ErrHalted: Halt} {
		err := fmt.Errorf("writing: %w", classify(io.EOF))
		if err.Error() != "writing: EOF" || !errors.Is(err, io.EOF) || !errors.Is(err, class) || errors.Is(err, ErrRejected) == errors.Is(err, ErrHalted) {
			t.Errorf("%v: got %#v", class, err)
		}
	}
}
