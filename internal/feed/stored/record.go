// Package stored is the format of the stored feed, and the reader that turns it into events.
//
// A block is a run of records. It holds whole transactions and defines every shape that they use before the first
// use, so it is readable alone. A large transaction's changes lie in spilled blocks, which it refers to.
//
//	record     kind u8, size u32, payload
//
//	shape      id u32, the table as JSON
//	begin      lsn u64, xid u64, time i64, origin
//	commit
//	insert, update, delete, truncate
//	           seq u64, shape u32, size of old u32, size of new u32, old, new, unchanged
//	schema     seq u64, the change as JSON, which is null if it is left out
//	restated   a change as JSON, or null; the n-th after a begin stands for the schema record with seq n
//	message    seq u64, size of prefix u32, prefix, content
//	lone       lsn u64, size of prefix u32, prefix, content
//	spilled    block u64, how many of its bytes count u32
//
// Rows are already in JSON. They lack only the commit's LSN, which is not known when they are written.
// A record may end in tagged fields, which extension.go describes. Shapes and schema changes grow by new JSON members.
package stored

import (
	"bytes"
	"encoding/binary"
	"encoding/json"

	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/pg"
)

// Kind is the first byte of a record.
type Kind uint8

// The kinds of change to a table's rows.
const (
	Insert Kind = iota + 1
	Update
	Delete
	Truncate

	kindShape
	kindBegin
	kindCommit
	kindSchema
	kindMessage
	kindLone
	kindSpilled
	kindRestated
)

const (
	frameSize     = 5
	rowHeaderSize = frameSize + 20
	beginSize     = 24
	spilledSize   = 12

	// BlockSize is the size at which a block is closed. It fits the second-level cache.
	BlockSize = 256 << 10
	// MaxRecord bounds one change, as JSON.
	MaxRecord = 3 << 30
)

var le = binary.LittleEndian

// BlockID names a stored block.
type BlockID uint64

// ShapeID numbers a shape.
type ShapeID uint32

// Shape is a table's shape as records refer to it.
type Shape struct {
	ID ShapeID
	// Definition is the table as JSON.
	Definition []byte
	// definedIn is the last block that was given the shape, if defined.
	definedIn BlockID
	defined   bool
}

// Define appends the shape's record to a block, unless the block has it.
func (s *Shape) Define(dst []byte, block BlockID) []byte {
	if s.defined && s.definedIn == block {
		return dst
	}
	s.definedIn, s.defined = block, true
	return append(le.AppendUint32(appendFrame(dst, kindShape, 4+len(s.Definition)), uint32(s.ID)), s.Definition...)
}

// EncodeTable returns the stored form of a table's shape; nil becomes JSON's null.
func EncodeTable(t *feed.Table) []byte { return marshal(t) }

// marshal leaves <, > and & alone, so that a fill keeps the bytes that its printer gave it.
func marshal[T *feed.Table | *SchemaChange](value T) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // plain fields and valid JSON cannot fail
	return bytes.TrimSpace(text.Bytes())
}

// DecodeTable reads what EncodeTable wrote.
func DecodeTable(text []byte) (*feed.Table, error) {
	var table *feed.Table
	err := json.Unmarshal(text, &table)
	return table, err
}

func appendFrame(dst []byte, kind Kind, size int) []byte {
	return le.AppendUint32(append(dst, byte(kind)), uint32(size))
}

// Commit describes a committed transaction.
type Commit struct {
	LSN    pg.LSN
	XID    pg.XID
	Time   pg.Timestamp
	Origin string
}

// AppendBegin appends the record that opens a transaction.
func AppendBegin(dst []byte, c *Commit) []byte {
	dst = le.AppendUint64(appendFrame(dst, kindBegin, beginSize+len(c.Origin)), uint64(c.LSN))
	return append(le.AppendUint64(le.AppendUint64(dst, uint64(c.XID)), uint64(c.Time)), c.Origin...)
}

// AppendCommit appends the record that closes a transaction.
func AppendCommit(dst []byte) []byte { return appendFrame(dst, kindCommit, 0) }

// AppendSpilled appends a reference to the first size bytes of a spilled block.
func AppendSpilled(dst []byte, block BlockID, size int) []byte {
	return le.AppendUint32(le.AppendUint64(appendFrame(dst, kindSpilled, spilledSize), uint64(block)), uint32(size))
}

// StartRow leaves room for a row's header. Append its old, new and unchanged parts, then call FinishRow.
func StartRow(dst []byte) []byte { return append(dst, make([]byte, rowHeaderSize)...) }

// FinishRow fills in the header of the row that record holds.
func FinishRow(record []byte, kind Kind, shape ShapeID, oldSize, newSize int) {
	header := record[:rowHeaderSize]
	header[0] = byte(kind)
	le.PutUint32(header[1:], uint32(len(record)-frameSize))
	le.PutUint32(header[13:], uint32(shape))
	le.PutUint32(header[17:], uint32(oldSize))
	le.PutUint32(header[21:], uint32(newSize))
}

// SetSeq numbers a row, a message or a schema change.
func SetSeq(record []byte, seq uint64) { le.PutUint64(record[frameSize:], seq) }

// AppendMessage appends a transactional message, still to be numbered.
func AppendMessage(dst, prefix, content []byte) []byte {
	return appendMessage(dst, kindMessage, 0, prefix, content)
}

// AppendLoneMessage appends a message that stands outside any transaction.
func AppendLoneMessage(dst []byte, end pg.LSN, prefix, content []byte) []byte {
	return appendMessage(dst, kindLone, end, prefix, content)
}

func appendMessage(dst []byte, kind Kind, end pg.LSN, prefix, content []byte) []byte {
	dst = le.AppendUint64(appendFrame(dst, kind, 12+len(prefix)+len(content)), uint64(end))
	return append(append(le.AppendUint32(dst, uint32(len(prefix))), prefix...), content...)
}

// SchemaChange is what DDL did to one table.
type SchemaChange struct {
	Action      feed.Action `json:"action"`
	Table       *feed.Table `json:"table"`
	Previous    *feed.Table `json:"previous,omitempty"`
	Rewritten   bool        `json:"rewritten,omitempty"`
	Approximate bool        `json:"approximate,omitempty"`
	RootDropped bool        `json:"root_dropped,omitempty"`
	AsOf        pg.LSN      `json:"as_of,omitzero"`
}

// EncodeSchemaChange returns the stored form of a change; nil becomes JSON's null.
func EncodeSchemaChange(change *SchemaChange) []byte { return marshal(change) }

// DecodeSchemaChange reads what EncodeSchemaChange wrote.
func DecodeSchemaChange(text []byte) (*SchemaChange, error) {
	var change *SchemaChange
	if err := json.Unmarshal(text, &change); err != nil || change != nil && change.Table == nil {
		return nil, errRecord
	}
	return change, nil
}

// AppendSchemaChange appends a schema change, still to be numbered. nil only keeps a place, for AppendRestated.
func AppendSchemaChange(dst []byte, change *SchemaChange) []byte {
	text := marshal(change)
	return append(le.AppendUint64(appendFrame(dst, kindSchema, 8+len(text)), 0), text...)
}

// AppendRestated appends what is to stand for a transaction's next schema change, which may have been spilled.
func AppendRestated(dst []byte, change *SchemaChange) []byte {
	text := marshal(change)
	return append(appendFrame(dst, kindRestated, len(text)), text...)
}
