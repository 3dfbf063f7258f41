package pgtext

import (
	"bytes"

	"github.com/walfeed/walfeed/internal/base/jsontext"
)

// quoting is a container's rule for the text of its parts. It applies to text that is already
// escaped for JSON, where a quote is \" and a backslash is \\.
type quoting struct {
	special [256]bool // bytes that call for quotes, and the backslash that starts each JSON escape
	quote   string    // what a quote becomes between quotes
	null    bool      // whether the word NULL needs quotes
}

func newQuoting(punctuation, quote string, null bool) *quoting {
	q := &quoting{quote: quote, null: null}
	for _, c := range []byte(punctuation + ` \`) {
		q.special[c] = true
	}
	return q
}

var (
	arrayQuoting  = newQuoting("{}", `\\\"`, true)
	recordQuoting = newQuoting("()", `\"\"`, false)
	rangeQuoting  = newQuoting("()[]", `\"\"`, false)
)

func (q *quoting) needed(text []byte, delimiter byte) bool {
	for i, c := range text {
		if c == delimiter {
			return true
		}
		// Quotes, backslashes and white space count. Other control characters do not.
		if q.special[c] && (c != '\\' || !isInertEscape(text[i+1:])) {
			return true
		}
	}
	return len(text) == 0 || q.null && len(text) == 4 && le.Uint32(text)|0x20202020 == 'n'|'u'<<8|'l'<<16|'l'<<24
}

func isInertEscape(escape []byte) bool {
	const verticalTab = "u000b"
	return escape[0] == 'b' || escape[0] == 'u' && !bytes.HasPrefix(escape, []byte(verticalTab))
}

// part appends a value that lies in a container, in quotes if the container's rule calls for them.
func (p *Printer) part(dst []byte, c *Codec, stored []byte, q *quoting, delimiter byte) []byte {
	start := len(dst)
	dst = p.value(dst, c, p.payload(c, stored))
	if c.traits&bare != 0 && delimiter == ',' || p.err != nil {
		return dst
	}
	return p.quoteTail(dst, start, q, delimiter)
}

// quoteTail quotes dst[start:] if the rule calls for it.
func (p *Printer) quoteTail(dst []byte, start int, q *quoting, delimiter byte) []byte {
	if !q.needed(dst[start:], delimiter) {
		return dst
	}
	dst, text := p.cut(dst, start)
	dst = append(dst, `\"`...)
	for {
		n := bytes.IndexByte(text, '\\')
		if n < 0 {
			return append(append(dst, text...), `\"`...)
		}
		dst = append(dst, text[:n]...)
		switch text[n+1] {
		case '"':
			dst = append(dst, q.quote...)
		case '\\':
			dst = append(dst, `\\\\`...)
		default:
			dst = append(dst, '\\', text[n+1])
		}
		text = text[n+2:]
	}
}

// appendJSONInJSON appends s as a JSON string whose own text is escaped for JSON once more.
func appendJSONInJSON(dst, s []byte) []byte {
	const quote = '\\' | '"'<<8
	// Most keys fit in a word.
	if n := len(dst); len(s) <= 8 && cap(s) >= 8 && n+12 <= cap(dst) {
		if word := le.Uint64(s[:8]); jsontext.BeginsPlain(word, len(s)) {
			room := (*[12]byte)(dst[n : n+12])
			le.PutUint16(room[:], quote)
			le.PutUint64(room[2:], word)
			le.PutUint16(room[2+len(s):], quote)
			return dst[:n+len(s)+4]
		}
	}
	return appendLongJSONInJSON(dst, s)
}

func appendLongJSONInJSON(dst, s []byte) []byte {
	dst = append(dst, `\"`...)
	if len(s) <= cap(dst)-len(dst) && jsontext.PutIfPlain(dst[len(dst):cap(dst)], s) {
		return append(dst[:len(dst)+len(s)], `\"`...)
	}
	for {
		n := jsontext.PlainPrefix(s)
		if n == len(s) {
			return append(jsontext.AppendPadded(dst, s), `\"`...)
		}
		dst = append(append(dst, s[:n]...), '\\')
		if s[n] == '"' || s[n] == '\\' {
			dst = append(dst, '\\')
		}
		dst, s = jsontext.AppendEscaped(dst, s[n:n+1]), s[n+1:]
	}
}

// appendPrefixing appends s escaped for JSON, with prefix put before each quote and backslash.
// An empty prefix doubles them instead.
func appendPrefixing(dst, s []byte, quote byte, prefix string) []byte {
	start := 0
	for i, c := range s {
		if c != quote && c != '\\' {
			continue
		}
		end := i
		if prefix == "" {
			end++
		}
		dst, start = append(jsontext.AppendEscaped(dst, s[start:end]), prefix...), i
	}
	return jsontext.AppendEscaped(dst, s[start:])
}
