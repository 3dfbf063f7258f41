package delivery

import (
	"crypto/rand"
	"strconv"

	"github.com/walfeed/walfeed/storage"
)

// claimant is a sink whose Open takes the destination from whoever had it. It does so once for each id,
// so the id is stored before Open, and lasts until the sink is removed.
type claimant interface {
	ClaimAs(id string)
}

func (l *ledger) claimKey() string { return "claim/" + strconv.Quote(l.name) }

func (l *ledger) loadClaim() error {
	records, err := l.store.Records(l.claimKey())
	l.claim = string(records[l.claimKey()])
	return err
}

func (l *ledger) ensureClaim() error {
	if l.claim != "" {
		return nil
	}
	l.claim = rand.Text()
	return l.store.PutRecords(map[string][]byte{l.claimKey(): []byte(l.claim)}, storage.Durable)
}
