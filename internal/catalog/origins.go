package catalog

import (
	"encoding/binary"
	"fmt"

	"github.com/walfeed/walfeed/internal/heap"
	"github.com/walfeed/walfeed/internal/pg"
	"github.com/walfeed/walfeed/internal/wal"
)

const originsCatalog = 6000

// origins mirrors pg_replication_origin, which the whole cluster shares. Its rows are never updated, and a number
// is in use only after its latest insert has committed, so following the inserts is enough.
type origins struct {
	File  pg.OID                  `json:"file"`
	Names map[wal.OriginID]string `json:"names"`
}

// OriginName returns the name of a replication origin.
func (c *Catalog) OriginName(id wal.OriginID) string {
	if name, known := c.origins.Names[id]; known || id == 0 {
		return name
	}
	return fmt.Sprintf("origin %d", id)
}

// HoldsOrigins reports whether a page belongs to pg_replication_origin.
func (c *Catalog) HoldsOrigins(block *wal.Block) bool {
	return block.File.Database == 0 && block.File.Number == c.origins.File
}

// AddOrigin applies an insert into pg_replication_origin.
func (c *Catalog) AddOrigin(record *wal.Record, offset uint16) error {
	block := &record.Blocks[0]
	logged := block.Data
	if block.HasImage() {
		if err := block.RestoreImage(c.image, &c.decompressor); err != nil {
			return record.Malformed(err)
		}
		logged, _ = slot{&page{tuples: loggedTuples(c.image)}, offset}.get()
	}
	var values [2][]byte
	_, err := heap.SplitLogged(logged, []heap.Layout{{Len: 4, Align: 4}, {Len: heap.Varlena, Align: 4}}, values[:])
	if err != nil || values[0] == nil {
		return record.Malformed(fmt.Errorf("a replication origin's row: %w", err))
	}
	id := wal.OriginID(binary.LittleEndian.Uint32(values[0]))
	if name, err := c.detoaster.Inline(values[1]); err == nil {
		c.origins.Names[id] = string(c.UTF8(name))
	} else {
		delete(c.origins.Names, id) // stored out of line, so it goes by its number
	}
	return nil
}

// Remap follows pg_replication_origin to a new file, given a record of wal.ManagerRelMap.
func (c *Catalog) Remap(record *wal.Record) error {
	file, err := record.SharedFile(originsCatalog)
	if file != 0 {
		c.origins.File = file
	}
	return err
}
