// Package decoder routes each WAL record to the snapshot builder, the catalog or the reorder buffer, and turns
// tuples into JSON. It touches no socket and no file.
//
// A row is formatted at once, under the catalog of its own moment, so nothing later needs a snapshot or a catalog.
// Other goroutines may have done that work ahead, as ahead.go explains.
// The output depends on the WAL alone: a decoder restored from a checkpoint makes the same events again.
package decoder

import (
	"errors"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/feed/tables"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/catalog"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/internal/serve/status"
	"github.com/walfeed/walfeed/reorder"
	"github.com/walfeed/walfeed/snapbuild"
)

// Options are the settings of a decoder, which may differ from one run to the next.
type Options struct {
	Geometry wal.Geometry
	Store    reorder.Store
	Tables   tables.Filter
	// Memory bounds the changes of open transactions that are held in memory, in bytes.
	Memory int64
	// Warn is told once of each table and type that the feed cannot give in full.
	Warn func(text string)
	// FromStandby says that the primary's wal_level has not been checked, so the WAL must be.
	FromStandby bool
}

// Decoder is not safe for concurrent use.
type Decoder struct {
	layout   wal.Layout
	database pg.OID
	geometry wal.Geometry
	builder  *snapbuild.Builder
	catalog  *catalog.Catalog
	buffer   *reorder.Buffer
	rows     *rowWriter
	filter   filter

	fromStandby bool

	// position is the point after the last record that has taken effect.
	position   wal.Position
	landmarks  landmarks
	lastCommit pg.Timestamp
	// catalogCommits counts the transactions that have changed the catalog in this run.
	catalogCommits uint64
	// widenedAt is the last point at which the filter widened, or a transaction open at such a point ended.
	widenedAt pg.LSN
	// failure is sticky, because it leaves a record half applied.
	failure error
	records status.Records

	// lastXID is that of the last change to a row, so no later record has news of its top-level transaction.
	// Other records prove nothing: a parallel worker writes them, and leaves that news to its leader.
	lastXID pg.ShortXID
	record  wal.Record
	change  wal.RowChange
	outcome wal.Outcome
	subxids []pg.XID
}

// New returns a decoder that starts at a redo pointer, with a builder in FULL and the catalog read under its base.
func New(builder *snapbuild.Builder, c *catalog.Catalog, start wal.Position, options Options) (*Decoder, error) {
	dialect := c.Dialect()
	layout, err := wal.LayoutOf(dialect.Major)
	if err != nil {
		return nil, err
	}
	rows, err := newRowWriter(dialect)
	if err != nil {
		return nil, err
	}
	return &Decoder{
		layout: layout, database: dialect.Database, geometry: options.Geometry,
		builder: builder, catalog: c, buffer: reorder.New(options.Store, options.Memory), rows: rows,
		filter: filter{tables: options.Tables, warn: options.Warn, warned: map[string]struct{}{}}, position: start,
		fromStandby: options.FromStandby,
	}, nil
}

// NewReader returns a reader for a stream from Position on. It shares nothing with the decoder.
func (d *Decoder) NewReader() *wal.Reader { return wal.NewReader(d.layout, d.geometry, d.position) }

// Decode takes that reader's next batch. After an error the decoder is of no more use,
// but all that it gave to the store before is right. Only after [catalog.ErrUnknownPage] can it go on, with a new reader.
func (d *Decoder) Decode(batch *wal.Batch) error {
	const touchedAhead, touchedAtOnce = 12, 4
	if d.failure != nil {
		return d.failure
	}
	decoded, failure := batch.Frames, batch.Err
	for i := range decoded {
		if i%touchedAtOnce == 0 {
			batch.Touch(i+touchedAhead, touchedAtOnce)
		}
		frame, route := &decoded[i], status.RouteSkipped
		if d.concerns(frame) {
			var err error
			d.record.Frame = *frame
			if route, err = d.route(&d.record); err != nil {
				decoded, failure = decoded[:i], err
				break
			}
		}
		tally := &d.records[frame.Manager][route]
		tally.Records++
		tally.Bytes += uint64(frame.Size())
	}
	if last := len(decoded) - 1; last >= 0 {
		d.position = wal.Position{End: decoded[last].End, Previous: decoded[last].Start}
	}
	d.landmarks.note(decoded)
	d.builder.Advance(d.position.End)
	if !errors.Is(failure, catalog.ErrUnknownPage) {
		d.failure = failure
	}
	return failure
}

// Position returns the point up to which the WAL has been decoded.
func (d *Decoder) Position() pg.LSN { return d.position.End }

// concerns reports whether a record is worth parsing.
func (d *Decoder) concerns(frame *wal.Frame) bool {
	// Of any other record, only the first of a subtransaction matters, for naming its top-level transaction.
	return routed[frame.Manager]>>(frame.Info>>4)&1 != 0 || frame.XID != 0 && frame.XID != d.lastXID
}

// routed has a bit for each kind of record that route may act on, by manager and the high half of its info.
var routed = func() (kinds [1 << 8]uint16) {
	for _, manager := range []wal.Manager{
		wal.ManagerHeap, wal.ManagerHeap2, wal.ManagerXact, wal.ManagerMessage,
		wal.ManagerXLOG, wal.ManagerStandby, wal.ManagerDatabase, wal.ManagerRelMap,
	} {
		for kind := range uint8(16) {
			if frame := (wal.Frame{Manager: manager, Info: kind << 4}); !frame.ServesServerDecoding() {
				kinds[manager] |= 1 << kind
			}
		}
	}
	return kinds
}()

func (d *Decoder) route(record *wal.Record) (status.Route, error) {
	if err := record.Parse(); err != nil {
		return 0, err
	}
	if d.catalog.IsMoving() && len(record.Blocks) > 0 {
		d.catalog.SettleMove(&record.Blocks[0].File)
	}
	if record.Top != 0 {
		d.builder.Assign(d.builder.Widen(record.XID), d.builder.Widen(record.Top))
	}
	switch record.Manager {
	case wal.ManagerHeap, wal.ManagerHeap2:
		return d.routeHeap(record)
	case wal.ManagerXact:
		return d.routeXact(record)
	case wal.ManagerMessage:
		return d.routeMessage(record)
	case wal.ManagerXLOG, wal.ManagerStandby:
		return d.routeServer(record)
	case wal.ManagerDatabase:
		return d.routeDatabase(record)
	case wal.ManagerRelMap:
		return status.RouteCatalog, d.catalog.Remap(record)
	}
	return status.RouteSkipped, nil
}

// writer returns the transaction behind a record.
func (d *Decoder) writer(record *wal.Record) catalog.Writer {
	xid := d.builder.Widen(record.XID)
	return catalog.Writer{XID: xid, Top: d.builder.Top(xid)}
}

// enter returns the writer's transaction in the reorder buffer, ready for a change.
func (d *Decoder) enter(by catalog.Writer, at pg.LSN) *reorder.Txn {
	t := d.buffer.Find(by.Top)
	if t == nil {
		d.builder.Begin(by.Top)
		t = d.buffer.Begin(by.Top, at)
	}
	t.Enter(by.XID)
	return t
}

// Confirm shows the decoder a recent snapshot of the server's. Call it every second or so.
func (d *Decoder) Confirm(s pg.Snapshot) { d.builder.Confirm(s) }

// VisibleThrough returns a point such that every server snapshot taken from now on sees every commit up to it.
func (d *Decoder) VisibleThrough() pg.LSN { return d.builder.VisibleThrough(d.position.End) }

// CanCopyFrom reports whether a table copied under a snapshot taken from now on, followed by the feed after lsn,
// lacks nothing: the snapshot sees every commit up to lsn, and every one whose rows an earlier filter left out.
func (d *Decoder) CanCopyFrom(lsn pg.LSN) bool {
	return d.VisibleThrough() >= max(lsn, d.widenedAt) && !d.buffer.HasPartial()
}

// Tables returns the present shapes of the tables that are followed, and of all user tables.
func (d *Decoder) Tables() (followed, all []*feed.Table, err error) {
	relations, err := d.catalog.Tables()
	for _, r := range relations {
		all = append(all, r.Table)
		if d.filter.follows(r) {
			followed = append(followed, r.Table)
		}
	}
	return followed, all, err
}

// Progress is the part of the status that costs next to nothing to make.
type Progress struct {
	State        snapbuild.State
	Position     pg.LSN
	LastCommit   pg.Timestamp
	Snapshot     snapbuild.Stats
	Transactions status.Transactions
	Spill        status.Spill
	// CatalogVersion changes whenever the result of Tables may have.
	CatalogVersion uint64
}

// Progress describes the decoder in constant time.
func (d *Decoder) Progress() Progress {
	p := Progress{State: d.builder.State(), Position: d.position.End, LastCommit: d.lastCommit, Snapshot: d.builder.Stats(), CatalogVersion: d.catalogCommits}
	p.Transactions, p.Spill = d.buffer.Counts()
	return p
}

// Details returns a copy of the record counters, and the oldest and the largest open transaction.
func (d *Decoder) Details() (records *status.Records, oldest, largest *status.Transaction) {
	oldest, largest = d.buffer.Extremes()
	return new(d.records), oldest, largest
}
