package native

import (
	"fmt"
	"math"
	"testing"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
)

func TestAStampHoldsTheShortestAndTheLongestText(t *testing.T) {
	f := New()
	for _, lsn := range []pg.LSN{0, pg.MaxLSN, 1} {
		for _, xid := range []pg.XID{0, math.MaxUint64} {
			for _, at := range []pg.Timestamp{0, math.MinInt64 / 2, math.MaxInt64 / 2, -1} {
				for _, op := range []feed.Op{feed.OpBegin, feed.OpCommit} {
					want := fmt.Sprintf("before{\"op\":%q,\"lsn\":%q,\"xid\":%d,\"time\":%q}\n", op, lsn, xid, at.Time().Format("2006-01-02T15:04:05.000000Z"))
					got, err := f.AppendLines([]byte("before"), &feed.Event{Op: op, LSN: lsn, XID: xid, Time: at})
					if err != nil || string(got) != want {
						t.Errorf("got %s (%v), want %s", got, err, want)
					}
				}
			}
		}
	}
}
