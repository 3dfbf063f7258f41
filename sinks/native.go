package sinks

import (
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"github.com/walfeed/walfeed/internal/jsontext"
)

// nativeEncoder writes walfeed's own format. It remembers the text that a transaction's events share.
type nativeEncoder struct {
	lsn      LSN
	lsnField []byte // ","lsn":"0/1A2B5C8"
	xid      XID
	time     Timestamp
	trailer  []byte // ,"xid":812,"time":"…"
	clock    jsontext.Clock
}

// openings has the start of each op's event.
var openings = func() (texts [1 << 8][]byte) {
	for op, name := range opNames {
		texts[op] = jsontext.Pad([]byte(`{"op":"` + name))
	}
	return texts
}()

// appendEvent appends the event as one JSON object.
func (n *nativeEncoder) appendEvent(dst []byte, e *Event) []byte {
	dst = jsontext.AppendPadded(dst, openings[e.Op])
	if e.Op >= OpSnapshotBegin {
		return append(appendCopyFields(dst, e), '}')
	}
	if e.LSN != n.lsn || n.lsnField == nil {
		n.lsn, n.lsnField = e.LSN, append(e.LSN.Append(append(n.lsnField[:0], `","lsn":"`...)), '"')
	}
	dst = jsontext.AppendPadded(dst, n.lsnField)
	switch e.Op {
	case OpBegin, OpCommit:
		dst = append(dst, n.commitFields(e)...)
		if e.Op == OpBegin && e.Origin != "" {
			dst = appendText(dst, `,"origin":`, e.Origin)
		}
	case OpMessage:
		dst = appendMessage(appendSeq(dst, e), e.Message)
	case OpSchema:
		dst = appendSchemaChange(appendSeq(dst, e), e)
	default:
		dst = appendRowFields(dst, e)
	}
	return append(dst, '}')
}

func (n *nativeEncoder) commitFields(e *Event) []byte {
	if e.XID != n.xid || e.Time != n.time || n.trailer == nil {
		text := jsontext.AppendUint(append(n.trailer[:0], `,"xid":`...), uint64(e.XID))
		n.xid, n.time, n.trailer = e.XID, e.Time, append(n.clock.Append(append(text, `,"time":"`...), e.Time), '"')
	}
	return n.trailer
}

func appendSeq(dst []byte, e *Event) []byte {
	return jsontext.AppendUint(append(dst, `,"seq":`...), e.Seq)
}

func appendRowFields(dst []byte, e *Event) []byte {
	dst = append(appendSeq(dst, e), e.Table.names().table...)
	if len(e.Old) > 0 {
		dst = append(append(dst, `,"old":`...), e.Old...)
	}
	if len(e.New) > 0 {
		dst = append(append(dst, `,"new":`...), e.New...)
	}
	if len(e.Unchanged) > 0 {
		dst = append(append(dst, `,"unchanged":`...), e.Unchanged...)
	}
	return dst
}

func appendCopyFields(dst []byte, e *Event) []byte {
	dst = appendText(dst, `","copy":`, e.Copy)
	switch e.Op {
	case OpSnapshotBegin:
		return appendShapeFields(append(dst, ','), e.Table)
	case OpSnapshotEnd:
		return jsontext.AppendUint(append(append(dst, e.Table.names().table...), `,"rows":`...), e.Seq)
	}
	return appendRowFields(dst, e)
}

func appendMessage(dst []byte, m *Message) []byte {
	dst = strconv.AppendBool(append(appendText(dst, `,"prefix":`, m.Prefix), `,"transactional":`...), m.Transactional)
	if utf8.Valid(m.Content) {
		return jsontext.AppendString(append(dst, `,"content":`...), m.Content)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `,"content_base64":"`...), m.Content), '"')
}

func appendSchemaChange(dst []byte, e *Event) []byte {
	dst = appendShapeFields(append(appendText(dst, `,"action":`, string(e.Change.Action)), ','), e.Table)
	if e.Change.Rewritten {
		dst = append(dst, `,"rewritten":true`...)
	}
	if e.Change.Previous != nil {
		dst = e.Change.Previous.AppendShape(append(dst, `,"previous":`...))
	}
	return dst
}

// AppendShape appends the table's shape as the JSON object that events use.
func (t *Table) AppendShape(dst []byte) []byte {
	return append(appendShapeFields(append(dst, '{'), t), '}')
}

func appendShapeFields(dst []byte, t *Table) []byte {
	dst = append(jsontext.AppendUint(append(dst, `"oid":`...), uint64(t.OID)), t.names().table...)
	if len(t.Ancestors) > 0 {
		root := t.Ancestors[len(t.Ancestors)-1]
		dst = append(appendText(appendText(dst, `,"parent":{"schema":`, root.Schema), `,"table":`, root.Table), '}')
	}
	dst = appendText(dst, `,"identity":`, string(t.Identity))
	dst = appendTexts(append(dst, `,"key":`...), t.Key)
	return appendColumns(append(dst, `,"columns":`...), t.Columns)
}

func appendColumns(dst []byte, columns []Column) []byte {
	return appendList(dst, columns, func(dst []byte, c Column) []byte {
		dst = jsontext.AppendInt(append(dst, `{"number":`...), int64(c.Number))
		dst = appendText(appendText(dst, `,"name":`, c.Name), `,"type":`, c.Type)
		dst = strconv.AppendBool(append(dst, `,"nullable":`...), c.Nullable)
		if c.Generated {
			dst = append(dst, `,"generated":true`...)
		}
		if c.Base != "" {
			dst = appendText(dst, `,"base":`, c.Base)
		}
		if c.Labels != nil {
			dst = appendTexts(append(dst, `,"labels":`...), c.Labels)
		}
		if c.Fields != nil {
			dst = appendColumns(append(dst, `,"fields":`...), c.Fields)
		}
		if c.Fill != nil {
			dst = append(append(dst, `,"fill":`...), c.Fill...)
		}
		return append(dst, '}')
	})
}

func appendTexts(dst []byte, texts []string) []byte {
	return appendList(dst, texts, func(dst []byte, text string) []byte { return appendText(dst, "", text) })
}

func appendList[T any](dst []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, item)
	}
	return append(dst, ']')
}
