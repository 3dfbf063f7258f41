// Package native is walfeed's own format, which docs/events.md describes.
package native

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/feed"
	"github.com/walfeed/walfeed/internal/format"
)

// Format writes each event as one JSON object.
type Format struct {
	stamp stamp

	change    format.Change
	keyPlaces []int
}

// New returns the format, which has no options.
func New() *Format { return new(Format) }

// AppendLines appends the event's one line.
func (f *Format) AppendLines(dst []byte, e *feed.Event) ([]byte, error) {
	switch e.Op {
	case feed.OpInsert, feed.OpUpdate, feed.OpDelete, feed.OpTruncate:
		dst = appendRowFields(f.stamp.appendWithLSN(dst, e), e)
	case feed.OpBegin, feed.OpCommit:
		dst = f.stamp.appendWithCommit(dst, e)
		if e.Op == feed.OpBegin && e.Origin != "" {
			dst = jsontext.AppendText(dst, `,"origin":`, e.Origin)
		}
	case feed.OpMessage:
		dst = appendMessage(appendSeq(f.stamp.appendWithLSN(dst, e), e), e.Message)
	case feed.OpSchema:
		dst = appendSchemaChange(appendSeq(f.stamp.appendWithLSN(dst, e), e), e)
	case feed.OpPartition:
		dst = appendPartitionChange(appendSeq(f.stamp.appendWithLSN(dst, e), e), e)
	case feed.OpSnapshotBegin, feed.OpRead, feed.OpSnapshotEnd:
		dst = appendCopyFields(appendOpening(dst, e.Op), e)
	default:
		return dst, format.Halt(fmt.Errorf("walfeed's format has no form for an event of kind %d", e.Op))
	}
	return append(dst, "}\n"...), nil
}

// SplitLine returns the line of an event with rows, in pieces that refer to those rows.
func (f *Format) SplitLine(e *feed.Event) ([][]byte, error) {
	// The rows and what is said of them end the object.
	bare := *e
	bare.Old, bare.New, bare.Unchanged, bare.Partial = nil, nil, nil, false
	head, err := f.AppendLines(nil, &bare)
	if err != nil {
		return nil, err
	}
	pieces := [][]byte{head[:len(head)-len("}\n")]}
	if len(e.Old) > 0 {
		pieces = append(pieces, []byte(`,"old":`), e.Old)
	}
	if len(e.New) > 0 {
		pieces = append(pieces, []byte(`,"new":`), e.New)
	}
	return append(pieces, append(appendRowNotes(nil, e), "}\n"...)), nil
}

func appendSeq(dst []byte, e *feed.Event) []byte {
	return jsontext.AppendUint(append(dst, `,"seq":`...), e.Seq)
}

func appendRowFields(dst []byte, e *feed.Event) []byte {
	dst = append(appendSeq(dst, e), feed.NamesOf(e.Table).Table...)
	if len(e.Old) > 0 {
		dst = append(append(dst, `,"old":`...), e.Old...)
	}
	if len(e.New) > 0 {
		dst = append(append(dst, `,"new":`...), e.New...)
	}
	return appendRowNotes(dst, e)
}

// appendRowNotes says what the rows lack.
func appendRowNotes(dst []byte, e *feed.Event) []byte {
	if len(e.Unchanged) > 0 {
		dst = append(append(dst, `,"unchanged":`...), e.Unchanged...)
	}
	if e.Partial {
		dst = append(dst, `,"partial":true`...)
	}
	return dst
}

func appendCopyFields(dst []byte, e *feed.Event) []byte {
	dst = jsontext.AppendText(dst, `","copy":`, e.Copy)
	switch e.Op {
	case feed.OpSnapshotBegin:
		return feed.AppendShapeFields(append(dst, ','), e.Table)
	case feed.OpSnapshotEnd:
		return jsontext.AppendUint(append(append(dst, feed.NamesOf(e.Table).Table...), `,"rows":`...), e.Seq)
	}
	return appendRowFields(dst, e)
}

func appendMessage(dst []byte, m *feed.Message) []byte {
	dst = strconv.AppendBool(append(jsontext.AppendText(dst, `,"prefix":`, m.Prefix), `,"transactional":`...), m.Transactional)
	if utf8.Valid(m.Content) {
		return jsontext.AppendString(append(dst, `,"content":`...), m.Content)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `,"content_base64":"`...), m.Content), '"')
}

func appendPartitionChange(dst []byte, e *feed.Event) []byte {
	dst = append(jsontext.AppendText(dst, `,"action":`, string(e.Partition.Action)), feed.NamesOf(e.Table).Table...)
	dst = jsontext.AppendText(dst, `,"partition":{"schema":`, e.Partition.Name.Schema)
	return append(jsontext.AppendText(dst, `,"table":`, e.Partition.Name.Table), '}')
}

func appendSchemaChange(dst []byte, e *feed.Event) []byte {
	dst = feed.AppendShapeFields(append(jsontext.AppendText(dst, `,"action":`, string(e.Change.Action)), ','), e.Table)
	if e.Change.Rewritten {
		dst = append(dst, `,"rewritten":true`...)
	}
	if e.Change.Approximate {
		dst = append(dst, `,"approximate":true`...)
	}
	if e.Change.Previous != nil {
		dst = e.Change.Previous.AppendShape(append(dst, `,"previous":`...))
	}
	return dst
}
