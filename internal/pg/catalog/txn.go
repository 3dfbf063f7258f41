package catalog

import (
	"slices"

	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
)

// Txn is the catalog changes of one open transaction.
type Txn struct {
	catalog *Catalog
	top     pg.XID
	// log has what to undo, in order.
	log   []logEntry
	notes map[pg.OID]*note
	// freed are the tuples that are of no use once it commits. No checkpoint has them, which only wastes their room.
	freed []freedTuple
	// dormant are its new rows that the upper layer lacks so far. All are later than every entry of log.
	dormant []dormantRow

	// pending are the subjects whose consequences have not been worked out yet.
	pending orderedSet[key]
	// shared are the subjects that it changed but did not make, which others may start to use meanwhile.
	// No lock rules that out, not even for a table's row type.
	shared orderedSet[key]
	// affected are the relations that it changed, or that depend on what it changed.
	affected orderedSet[pg.OID]
	// unannounced are the affected relations that may differ from what its events have said so far.
	unannounced orderedSet[pg.OID]
	// generation is the catalog's when affected was last complete.
	generation uint64

	own     relationCache
	outbox  []stored.SchemaChange
	failure error
	saved   bool
}

type logEntry struct {
	action logAction
	xid    pg.XID
	key    key
}

type freedTuple struct {
	slot
	xid pg.XID
}

type logAction uint8

const (
	logInserted logAction = iota
	logRemoved
	logNoted
)

// note is something that a transaction did to a table and that the rows do not show. The latest comes first.
type note struct {
	kind noteKind
	xid  pg.XID
	// change and the catalog's generation are those of a noteAnnounced.
	change     *stored.SchemaChange
	generation uint64
	prior      *note
}

type noteKind uint8

const (
	noteAnnounced noteKind = iota
	noteRewriteBegan
	noteRowsRewritten
)

// Find returns the catalog changes of a transaction, or nil if it has none.
func (c *Catalog) Find(top pg.XID) *Txn { return c.txns.Get(top) }

func (c *Catalog) txn(by Writer) *Txn {
	t := c.txns.Get(by.Top)
	if t == nil {
		if last := len(c.spare) - 1; last >= 0 {
			t, c.spare = c.spare[last], c.spare[:last]
		} else {
			t = new(Txn)
		}
		t.catalog, t.top, t.generation = c, by.Top, c.generation
		c.txns.Set(by.Top, t)
	}
	c.builder.ChangedCatalog(by.Top, by.XID)
	return t
}

func (t *Txn) touch() { t.catalog.unsaved.txns.Set(t.top, struct{}{}) }

func (t *Txn) record(action logAction, xid pg.XID, k key) {
	t.log = append(t.log, logEntry{action: action, xid: xid, key: k})
	t.touch()
}

func (t *Txn) changed(subject key) {
	t.pending.add(subject)
	if versions := t.catalog.rows[subject]; len(versions) > 0 && t.catalog.builder.Top(versions[0].xmin) != t.top {
		t.shared.add(subject)
	}
}

func (t *Txn) insert(v *version, xid pg.XID) {
	v.xmin = xid
	t.catalog.addVersion(v)
	t.record(logInserted, xid, v.row.key())
	t.changed(v.row.subject())
}

func (t *Txn) remove(r row, xid pg.XID) {
	v := t.catalog.view(t.top)
	defer v.release()
	// There is no such row only if the base has overtaken a subtransaction that is going to abort.
	for _, candidate := range slices.Backward(v.rows[r.key()]) {
		if candidate.xmax == 0 && v.sees(candidate) {
			v.touchRow(r.key())
			candidate.xmax = xid
			if v.hidden(candidate) {
				v.links.remove(candidate)
			}
			t.record(logRemoved, xid, r.key())
			t.changed(r.subject())
			return
		}
	}
}

func (t *Txn) note(table pg.OID, n *note) {
	t.wake()
	if t.notes == nil {
		t.notes = map[pg.OID]*note{}
	}
	n.prior, t.notes[table] = t.notes[table], n
	t.record(logNoted, n.xid, classKey(table))
}

// RowsRewritten records that ALTER TABLE is copying a table's rows into a new heap.
// VACUUM FULL and CLUSTER log only pages.
func (t *Txn) RowsRewritten(table pg.OID, xid pg.XID) {
	if latest := t.notes[table]; latest == nil || latest.kind != noteRowsRewritten {
		t.note(table, &note{kind: noteRowsRewritten, xid: xid})
	}
}

// Rollback undoes the changes of a subtransaction and of its descendants, which have the higher xids.
// Given the top-level xid, it undoes them all and ends the transaction.
func (t *Txn) Rollback(xid pg.XID) {
	c := t.catalog
	from := len(t.log)
	for from > 0 && t.log[from-1].xid >= xid {
		from--
	}
	for _, entry := range slices.Backward(t.log[from:]) {
		t.undo(entry)
	}
	t.log = t.log[:from]
	for len(t.freed) > 0 && t.freed[len(t.freed)-1].xid >= xid {
		t.freed = t.freed[:len(t.freed)-1]
	}
	for len(t.dormant) > 0 && t.dormant[len(t.dormant)-1].xid >= xid {
		t.dormant = t.dormant[:len(t.dormant)-1]
	}
	if t.touch(); xid == t.top {
		c.end(t)
	}
}

// undo returns the version that the entry made or removed, if it is no note.
func (t *Txn) undo(entry logEntry) *version {
	if entry.action == logNoted {
		t.notes[entry.key.oid] = t.notes[entry.key.oid].prior
		t.unannounced.add(entry.key.oid)
		return nil
	}
	c := t.catalog
	for i, v := range slices.Backward(c.rows[entry.key]) {
		if entry.action == logInserted && v.xmin == entry.xid {
			c.removeVersion(entry.key, i)
		} else if entry.action == logRemoved && v.xmax == entry.xid {
			c.touchRow(entry.key)
			v.xmax = 0
			c.links.add(v)
		} else {
			continue
		}
		t.pending.add(v.row.subject())
		return v
	}
	return nil
}

// Commit ends the transaction, after Restate and its last Announce, and before the builder hears of the commit.
func (t *Txn) Commit(end pg.LSN) {
	c := t.catalog
	if c.txns.Len() > 1 {
		t.reconsiderShared() // for the tables that others have yet to commit
	}
	t.settle()
	for _, oid := range t.affected.list {
		c.committed.forget(oid)
	}
	for other := range c.txns.Values() {
		if other != t {
			other.reannounce(t.affected.list)
		}
	}
	if t.announced(func(n *note) bool { return n.change.Rewritten }) {
		c.rewrittenAt = end
	}
	// Temporary tables come and go all the time, and must not make other transactions look at their tables again.
	if slices.ContainsFunc(t.affected.list, c.hasUserTableVersion) {
		c.generation++
	}
	for _, tuple := range t.freed {
		tuple.clear()
	}
	for _, entry := range t.log {
		if entry.action != logRemoved {
			continue
		}
		// The first entry for a key removes all its dead versions, from the back, so that little is moved.
		for i, v := range slices.Backward(c.rows[entry.key]) {
			if v.xmax != 0 && c.builder.Top(v.xmax) == t.top {
				c.removeVersion(entry.key, i)
			}
		}
	}
	c.end(t)
}

func (c *Catalog) hasUserTableVersion(oid pg.OID) bool {
	return slices.ContainsFunc(c.rows[classKey(oid)], func(v *version) bool { return v.row.(*class).isUserTable() })
}

// reannounce makes the transaction look again at those of the tables that it has affected too.
func (t *Txn) reannounce(tables []pg.OID) {
	for _, oid := range tables {
		if t.affected.has(oid) && t.unannounced.add(oid) {
			t.touch()
		}
	}
}

// end takes the transaction out of use. Its memory may serve another at once.
func (c *Catalog) end(t *Txn) {
	const mostSpare = 16
	c.txns.Delete(t.top)
	if t.touch(); !t.saved {
		c.unsaved.txns.Delete(t.top)
	}
	if len(c.spare) < mostSpare && cap(t.freed) <= mostDormant {
		clear(t.freed)
		*t = Txn{freed: t.freed[:0], dormant: t.dormant[:0]}
		c.spare = append(c.spare, t)
	}
}

// orderedSet keeps the order of first arrival, so that what is derived from it depends on the WAL alone.
type orderedSet[T comparable] struct {
	list []T
	// index is made only once the list is too long to scan.
	index map[T]struct{}
}

func (s *orderedSet[T]) has(item T) bool {
	if s.index == nil {
		return slices.Contains(s.list, item)
	}
	_, found := s.index[item]
	return found
}

func (s *orderedSet[T]) add(item T) (added bool) {
	const scanned = 16
	if s.has(item) {
		return false
	}
	s.list = append(s.list, item)
	if s.index != nil {
		s.index[item] = struct{}{}
	} else if len(s.list) > scanned {
		s.index = map[T]struct{}{}
		for _, known := range s.list {
			s.index[known] = struct{}{}
		}
	}
	return true
}

func (s *orderedSet[T]) take() []T {
	list := s.list
	*s = orderedSet[T]{}
	return list
}
