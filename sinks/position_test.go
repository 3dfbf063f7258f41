package sinks

import (
	"errors"
	"strings"
	"testing"
)

// Destinations keep this text, so it must never change.
func TestPositionText(t *testing.T) {
	const text = `{"version":1,"system_id":"18446744073709551615","database":5,"timeline":2,"lsn":"16/B374D848","copy":"c","syncing":true,"mark":"a\nb"}`
	want := Position{SystemID: 1<<64 - 1, Database: 5, Timeline: 2, LSN: 0x16_B374D848, Copy: "c", Syncing: true, Mark: "a\nb"}
	if got := want.Encode(); got != text {
		t.Errorf("encoded as %s", got)
	}
	if got, err := DecodePosition(text); err != nil || got != want || got.IsZero() {
		t.Errorf("decoded as %+v, %v", got, err)
	}
}

func TestUnreadablePositionHalts(t *testing.T) {
	for text, words := range map[string]string{
		``: "restore it", `{}`: "restore it", `{"version":1,"lsn":"16"}`: "restore it", `{"version":2,"lsn":"0/1"}`: "upgrade walfeed",
	} {
		if got, err := DecodePosition(text); !errors.Is(err, ErrHalted) || !strings.Contains(err.Error(), words) || !got.IsZero() {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}
