// Package catalog keeps the system catalogs that decoding needs, from one reading by SQL and then from the WAL alone.
//
// It has two layers. The WAL names catalog rows by position, and logs an update as a difference, so the lower layer
// holds the tuples of each catalog page that has been touched. Reading starts at a redo pointer, after which a page's
// first change carries its image, so no page is ever needed before it is known.
//
// The upper layer holds rows by their natural keys, each version with the xids that made and removed it. A lookup goes
// through a view: a snapshot from the builder, plus the changes of the transaction that asks. Changes are undone on
// abort, and removed versions are dropped at commit, because rows are formatted as they are read, and so no earlier
// snapshot is ever used again. Resolved relations are cached until a change that they depend on. The rows of a new
// temporary table reach this layer only if they come to matter, as dormant.go explains.
package catalog

import (
	"slices"

	"github.com/walfeed/walfeed/internal/base/intmap"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/pg/compress"
	"github.com/walfeed/walfeed/internal/pg/heap"
	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/snapbuild"
)

// Dialect is what is fixed for a database: how its catalogs are laid out, and how it writes text.
type Dialect struct {
	Major    int    `json:"major"`
	Encoding string `json:"encoding"`
	Database pg.OID `json:"database"`
	PageSize int    `json:"page_size"`
	// Keywords are the sorted words that must be quoted as names.
	Keywords []string `json:"keywords"`
	// Columns has each catalog's columns in order, by the catalog's name.
	Columns map[string][]SystemColumn `json:"columns"`
}

// SystemColumn is a column of a system catalog.
type SystemColumn struct {
	Name   string `json:"name"`
	Type   pg.OID `json:"type"`
	Length int16  `json:"length"`
	Align  uint8  `json:"align"`
}

func (c SystemColumn) layout() heap.Layout { return heap.Layout{Len: c.Length, Align: c.Align} }

// fileKey names a file of the database. Its tablespace is 0 for the database's own, as in pg_class.
// It is one word, because every record looks one up.
type fileKey uint64

func fileKeyOf(tablespace, number pg.OID) fileKey { return fileKey(tablespace)<<32 | fileKey(number) }

func (k fileKey) tablespace() pg.OID { return pg.OID(k >> 32) }
func (k fileKey) number() pg.OID     { return pg.OID(k) }

// version is a row as it was between two transactions. xmin is 0 for a row that was read by SQL.
type version struct {
	xmin, xmax pg.XID
	encoded    []byte
	row        row
	nodes      []linkNode
}

// Catalog is not safe for concurrent use.
type Catalog struct {
	dialect   *Dialect
	builder   *snapbuild.Builder
	printer   *pgtext.Printer
	extractor [kinds]extractor

	// The lower layer.
	tablespace, movingTo pg.OID
	watched              intmap.Map[fileKey, kind]
	pages                map[pageKey]*page
	recent               [kinds]recentPage
	origins              origins

	// The upper layer. A key's versions are in WAL order.
	rows  map[key][]*version
	links links
	txns  intmap.Map[pg.XID, *Txn]
	// generation counts the commits that affected a user table.
	generation  uint64
	rewrittenAt pg.LSN

	committed relationCache
	builtIn   map[pg.OID]printing
	nextShape stored.ShapeID
	unsaved   unsaved
	failure   error
	// spare are ended transactions, emptied for the next ones.
	spare []*Txn

	decompressor compress.Decompressor
	detoaster    heap.Detoaster
	image        []byte
	packing      []byte
}

func newCatalog(dialect *Dialect, builder *snapbuild.Builder) (*Catalog, error) {
	printer, err := pgtext.NewPrinter(dialect.Major, dialect.Encoding)
	if err != nil {
		return nil, err
	}
	c := &Catalog{
		dialect: dialect, builder: builder, printer: printer, image: make([]byte, dialect.PageSize),
		pages:   map[pageKey]*page{},
		rows:    map[key][]*version{},
		builtIn: map[pg.OID]printing{}, unsaved: newUnsaved(),
	}
	for k := range kinds {
		if c.extractor[k], err = newExtractor(dialect, k); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Dialect returns what is fixed for the database.
func (c *Catalog) Dialect() *Dialect { return c.dialect }

func (c *Catalog) fileKey(file *wal.File) fileKey {
	if file.Tablespace == c.tablespace {
		return fileKeyOf(0, file.Number)
	}
	return fileKeyOf(file.Tablespace, file.Number)
}

func (c *Catalog) addVersion(v *version) {
	k := v.row.key()
	c.touchRow(k)
	c.rows[k] = append(c.rows[k], v)
	if !c.hidden(v) {
		c.links.add(v)
	}
}

// hidden reports whether one open transaction has both made and removed a version. Nobody sees such a one,
// so it has no links, and a lookup does not slow down as a transaction repeats its DDL.
func (c *Catalog) hidden(v *version) bool {
	return v.xmin != 0 && v.xmax != 0 && c.builder.Top(v.xmin) == c.builder.Top(v.xmax)
}

func (c *Catalog) removeVersion(k key, i int) {
	c.touchRow(k)
	v := c.rows[k][i]
	c.rows[k] = slices.Delete(c.rows[k], i, i+1)
	if len(c.rows[k]) == 0 {
		delete(c.rows, k)
		if !c.unsaved.rows[k] {
			delete(c.unsaved.rows, k) // no checkpoint has seen it
		}
	}
	c.links.remove(v)
}

// view is the catalog as one transaction sees it or, with top 0, as it is committed.
type view struct {
	*Catalog
	snapshot snapbuild.Snapshot
	top      pg.XID
}

// view returns the present view, which the caller must release.
func (c *Catalog) view(top pg.XID) *view {
	return &view{Catalog: c, snapshot: c.builder.Snapshot(), top: top}
}

func (v *view) release() { v.snapshot.Release() }

func (v *view) happened(xid pg.XID) bool {
	return v.snapshot.Sees(xid) || v.top != 0 && v.builder.Top(xid) == v.top
}

func (v *view) sees(row *version) bool {
	return (row.xmin == 0 || v.happened(row.xmin)) && (row.xmax == 0 || !v.happened(row.xmax))
}

// get returns the visible row with a key, or nil.
func get[R row](v *view, k key) R {
	versions := v.rows[k]
	// A key's committed version is its first, and a transaction's own is its last.
	if v.top == 0 && len(versions) > 0 && v.sees(versions[0]) {
		return versions[0].row.(R)
	}
	for _, candidate := range slices.Backward(versions) {
		if v.sees(candidate) {
			return candidate.row.(R)
		}
	}
	var none R
	return none
}

// linked returns the visible rows that have a link, in no order.
func linked[R row](v *view, l link) []R {
	var rows []R
	for candidate := range v.links.all(l) {
		if v.sees(candidate) {
			rows = append(rows, candidate.row.(R))
		}
	}
	return rows
}
