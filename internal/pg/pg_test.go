package pg

import (
	"testing"
	"time"
)

func TestLSNText(t *testing.T) {
	for text, want := range map[string]LSN{"0/0": 0, "0/10": 16, "1234567/89ABCDEF": 0x123456789ABCDEF, "16/B374D848": 0x16B374D848, "FFFFFFFF/FFFFFFFF": MaxLSN} {
		if got, err := ParseLSN(text); err != nil || got != want || want.String() != text {
			t.Errorf("%s is read as %s: %v", text, got, err)
		}
	}
	for _, text := range []string{"", "16", "/1", "1/", "1/2/3", "-1/0", "100000000/0", "0x1/0"} {
		if _, err := ParseLSN(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestWiden(t *testing.T) {
	for _, c := range []struct{ near, want XID }{
		{700, 3}, {700, 1 << 30}, {1<<32 - 5, 1<<32 + 3}, {1<<32 + 3, 1<<32 - 5}, {7<<32 + 1<<31, 7<<32 + 9}, {3, 1<<32 - 5},
	} {
		if got := ShortXID(c.want).Widen(c.near); got != c.want {
			t.Errorf("near %d, %d is widened to %d", c.near, c.want, got)
		}
	}
}

func TestSnapshot(t *testing.T) {
	s, err := ParseSnapshot("10:20:15,10")
	if err != nil {
		t.Fatal(err)
	}
	for xid, want := range map[XID]bool{9: true, 10: false, 11: true, 15: false, 19: true, 20: false} {
		if s.Sees(xid) != want {
			t.Errorf("Sees(%d) is not %t", xid, want)
		}
	}
	for _, text := range []string{"", "10", "10:x:"} {
		if _, err := ParseSnapshot(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestTimestamp(t *testing.T) {
	moment := time.Date(2000, 1, 1, 0, 0, 1, 2000, time.UTC)
	if got := TimestampOf(moment); got != 1_000_002 || !got.Time().Equal(moment) {
		t.Errorf("%v becomes %d", moment, got)
	}
}
