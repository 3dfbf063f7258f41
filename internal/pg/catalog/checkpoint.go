package catalog

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/base/intmap"
	"github.com/walfeed/walfeed/internal/base/wire"
	"github.com/walfeed/walfeed/internal/feed/stored"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/snapbuild"
)

// The catalog is stored as entries, of which a checkpoint writes only those that changed. Numbers are varints.
//
//	"d"                          the Dialect, as JSON
//	"h"                          the header below, as JSON
//	"r" kind, number, oid        count × (xmin, xmax, fields)
//	"p" tablespace, file, page   since, count × tuple; since format 2, no tuples may be followed by the image in S2
//	"t" xid                      generation, count × (action, xid, key, [note]), pending, shared, affected, unannounced;
//	                             since format 2, count × (kind, xid, relation, page, offset, tuple) of its dormant rows
//
//	note: kind, generation, change as JSON
const (
	entryDialect = "d"
	entryHeader  = "h"
	entryRow     = 'r'
	entryPage    = 'p'
	entryTxn     = 't'
)

type header struct {
	Tablespace pg.OID         `json:"tablespace"`
	MovingTo   pg.OID         `json:"moving_to"`
	Watched    []watchedFile  `json:"watched"`
	Origins    origins        `json:"origins"`
	Generation uint64         `json:"generation"`
	NextShape  stored.ShapeID `json:"next_shape"`
	Rewritten  pg.LSN         `json:"rewritten_at"`
}

type watchedFile struct {
	Tablespace pg.OID `json:"tablespace"`
	File       pg.OID `json:"file"`
	Kind       kind   `json:"kind"`
}

// unsaved is what has changed since the last checkpoint.
type unsaved struct {
	dialect bool
	// rows says of each key whether that checkpoint has it.
	rows  map[key]bool
	pages map[pageKey]struct{}
	txns  intmap.Map[pg.XID, struct{}]
}

func newUnsaved() unsaved {
	return unsaved{rows: map[key]bool{}, pages: map[pageKey]struct{}{}}
}

// touchRow comes before a change to a key's versions.
func (c *Catalog) touchRow(k key) {
	if _, known := c.unsaved.rows[k]; !known {
		c.unsaved.rows[k] = len(c.rows[k]) > 0
	}
}

// Save hands over each entry that changed since the last call, with a nil value for one that is gone.
func (c *Catalog) Save(put func(name string, value []byte)) error {
	h := header{
		Tablespace: c.tablespace, MovingTo: c.movingTo, Origins: c.origins,
		Generation: c.generation, NextShape: c.nextShape, Rewritten: c.rewrittenAt,
	}
	for file, k := range c.watched.All {
		h.Watched = append(h.Watched, watchedFile{Tablespace: file.tablespace(), File: file.number(), Kind: k})
	}
	text, err := json.Marshal(h)
	put(entryHeader, text)
	if c.unsaved.dialect && err == nil {
		text, err = json.Marshal(c.dialect)
		put(entryDialect, text)
	}
	for k, stored := range c.unsaved.rows {
		if versions := c.rows[k]; stored || len(versions) > 0 {
			put(string(appendKey([]byte{entryRow}, k)), encodeVersions(versions))
		}
	}
	for k := range c.unsaved.pages {
		put(string(appendPageKey([]byte{entryPage}, k)), c.pages[k].encode())
	}
	for top := range c.unsaved.txns.Keys() {
		put(string(binary.AppendUvarint([]byte{entryTxn}, uint64(top))), c.txns.Get(top).save())
	}
	c.unsaved, c.recent = newUnsaved(), [kinds]recentPage{}
	return errors.Join(err, c.failure)
}

func appendKey(dst []byte, k key) []byte {
	return wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint(dst, k.kind), uint16(k.number)), k.oid)
}

func readKey(in *wire.Reader) key {
	return key{kind(in.Uvarint()) % kinds, int16(in.Uvarint()), pg.OID(in.Uvarint())}
}

func appendPageKey(dst []byte, k pageKey) []byte {
	return wire.AppendUvarint(wire.AppendUvarint(wire.AppendUvarint(dst, k.file.tablespace()), k.file.number()), k.number)
}

func readPageKey(in *wire.Reader) pageKey {
	return pageKey{fileKeyOf(pg.OID(in.Uvarint()), pg.OID(in.Uvarint())), in.Uvarint()}
}

func encodeVersions(versions []*version) []byte {
	if len(versions) == 0 {
		return nil
	}
	out := wire.AppendUvarint([]byte(nil), len(versions))
	for _, v := range versions {
		out = wire.AppendBytes(wire.AppendUvarint(wire.AppendUvarint(out, v.xmin), v.xmax), v.encoded)
	}
	return out
}

func (p *page) encode() []byte {
	if p == nil {
		return nil
	}
	if p.packed != nil {
		return p.packed
	}
	size := 2*binary.MaxVarintLen64 + p.offsets()*(1+len(ignoredTuple))
	for _, t := range p.tuples {
		size += len(t.logged)
	}
	out := wire.AppendUvarint(wire.AppendUvarint(make([]byte, 0, size), p.since), p.offsets())
	for offset := range p.offsets() {
		out = wire.AppendBytes(out, slot{p, uint16(offset)}.logged())
	}
	return out
}

func (t *Txn) save() []byte {
	if t == nil {
		return nil
	}
	t.saved = true
	// A table's notes are chained from the latest, and the log has them from the earliest.
	notes := map[pg.OID][]*note{}
	for oid, n := range t.notes {
		for ; n != nil; n = n.prior {
			notes[oid] = append(notes[oid], n)
		}
	}
	out := wire.AppendUvarint(wire.AppendUvarint([]byte(nil), t.generation), len(t.log))
	for _, entry := range t.log {
		out = appendKey(wire.AppendUvarint(wire.AppendUvarint(out, entry.action), entry.xid), entry.key)
		if chain := notes[entry.key.oid]; entry.action == logNoted {
			n := chain[len(chain)-1]
			notes[entry.key.oid] = chain[:len(chain)-1]
			out = wire.AppendBytes(wire.AppendUvarint(wire.AppendUvarint(out, n.kind), n.generation), stored.EncodeSchemaChange(n.change))
		}
	}
	for _, set := range []*orderedSet[key]{&t.pending, &t.shared} {
		out = wire.AppendUvarint(out, len(set.list))
		for _, k := range set.list {
			out = appendKey(out, k)
		}
	}
	return t.appendDormant(wire.AppendList(wire.AppendList(out, t.affected.list), t.unannounced.list))
}

// Restore rebuilds the catalog from every entry that Save has handed over and not taken back.
func Restore(builder *snapbuild.Builder, entries map[string][]byte) (*Catalog, error) {
	var dialect Dialect
	var h header
	if err := errors.Join(json.Unmarshal(entries[entryDialect], &dialect), json.Unmarshal(entries[entryHeader], &h)); err != nil {
		return nil, fmt.Errorf("the saved catalog is damaged: %w", err)
	}
	c, err := newCatalog(&dialect, builder)
	if err != nil {
		return nil, err
	}
	c.tablespace, c.movingTo, c.origins, c.generation, c.nextShape = h.Tablespace, h.MovingTo, h.Origins, h.Generation, h.NextShape
	c.rewrittenAt = h.Rewritten
	for _, w := range h.Watched {
		c.watched.Set(fileKeyOf(w.Tablespace, w.File), w.Kind%kinds)
	}
	for name, value := range entries {
		if err := c.restoreEntry(name, value); err != nil {
			return nil, fmt.Errorf("the saved catalog's entry %q is damaged: %w", name, err)
		}
	}
	c.unsaved = newUnsaved()
	return c, nil
}

func (c *Catalog) restoreEntry(name string, value []byte) error {
	id, in := wire.NewReader([]byte(name[1:])), wire.NewReader(value)
	switch name[0] {
	case entryRow:
		k := readKey(&id)
		for range in.Count() {
			v := &version{xmin: pg.XID(in.Uvarint()), xmax: pg.XID(in.Uvarint()), encoded: in.Bytes()}
			v.row = parseRow(k.kind, v.encoded)
			if v.row == nil || v.row.key() != k {
				return errors.New("it holds another row")
			}
			c.addVersion(v)
		}
	case entryPage:
		p := &page{since: pg.LSN(in.Uvarint())}
		for offset := range in.Count() {
			slot{p, uint16(offset)}.set(bytes.Clone(in.Bytes()))
		}
		if in.Len() > 0 {
			p.pack(in.Rest())
		}
		c.pages[readPageKey(&id)] = p
	case entryTxn:
		t := &Txn{catalog: c, top: pg.XID(id.Uvarint()), saved: true}
		c.txns.Set(t.top, t)
		if err := t.restore(&in); err != nil {
			return err
		}
	}
	return in.Err()
}

func (t *Txn) restore(in *wire.Reader) (err error) {
	t.generation = in.Uvarint()
	for range in.Count() {
		entry := logEntry{action: logAction(in.Uvarint()), xid: pg.XID(in.Uvarint()), key: readKey(in)}
		if entry.action != logNoted {
			t.log = append(t.log, entry)
			continue
		}
		n := &note{kind: noteKind(in.Uvarint()), xid: entry.xid, generation: in.Uvarint()}
		if n.change, err = stored.DecodeSchemaChange(in.Bytes()); err != nil {
			return err
		}
		t.note(entry.key.oid, n)
	}
	for _, set := range []*orderedSet[key]{&t.pending, &t.shared} {
		for range in.Count() {
			set.add(readKey(in))
		}
	}
	for _, set := range []*orderedSet[pg.OID]{&t.affected, &t.unannounced} {
		for _, oid := range wire.ReadList[pg.OID](in) {
			set.add(oid)
		}
	}
	if in.Len() > 0 {
		t.restoreDormant(in)
	}
	return nil
}
