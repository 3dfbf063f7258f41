package pg

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Snapshot is one of the server's own snapshots, as pg_current_snapshot gives it.
type Snapshot struct {
	Xmin XID `json:"xmin"`
	Xmax XID `json:"xmax"`
	// Running is sorted, and has only top-level transactions.
	Running []XID `json:"running,omitempty"`
}

// ParseSnapshot reads the text of a pg_snapshot, such as 10:20:12,15.
func ParseSnapshot(text string) (Snapshot, error) {
	var xids []XID
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		xid, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return Snapshot{}, fmt.Errorf("%q is not a snapshot", text)
		}
		xids = append(xids, XID(xid))
	}
	if len(xids) < 2 {
		return Snapshot{}, fmt.Errorf("%q is not a snapshot", text)
	}
	slices.Sort(xids[2:])
	return Snapshot{Xmin: xids[0], Xmax: xids[1], Running: xids[2:]}, nil
}

// Sees reports whether a top-level transaction had ended when the snapshot was taken.
func (s *Snapshot) Sees(top XID) bool {
	if top < s.Xmin || top >= s.Xmax {
		return top < s.Xmin
	}
	_, running := slices.BinarySearch(s.Running, top)
	return !running
}
