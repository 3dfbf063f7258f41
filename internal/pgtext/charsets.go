package pgtext

import (
	"fmt"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
)

// amendment says that the server reads the characters from first to last, given as big-endian
// numbers, otherwise than x/text does: as consecutive runes, or, if to is 0, not at all.
type amendment struct {
	first, last uint32
	to          rune
}

// controls are the C1 control characters, which the server has in every part of ISO 8859.
var controls = amendment{0x80, 0x9f, 0x80}

// charsets holds the server encodings that need converting. Each table is built on first use.
var charsets = map[string]func() *charset{
	"LATIN1":     singleByte(charmap.ISO8859_1, controls),
	"LATIN2":     singleByte(charmap.ISO8859_2, controls),
	"LATIN3":     singleByte(charmap.ISO8859_3, controls),
	"LATIN4":     singleByte(charmap.ISO8859_4, controls),
	"LATIN5":     singleByte(charmap.ISO8859_9, controls),
	"LATIN6":     singleByte(charmap.ISO8859_10, controls),
	"LATIN7":     singleByte(charmap.ISO8859_13, controls),
	"LATIN8":     singleByte(charmap.ISO8859_14, controls),
	"LATIN9":     singleByte(charmap.ISO8859_15, controls),
	"LATIN10":    singleByte(charmap.ISO8859_16, controls),
	"ISO_8859_5": singleByte(charmap.ISO8859_5, controls),
	"ISO_8859_6": singleByte(charmap.ISO8859_6, controls),
	"ISO_8859_7": singleByte(charmap.ISO8859_7, controls),
	"ISO_8859_8": singleByte(charmap.ISO8859_8, controls),
	"KOI8R":      singleByte(charmap.KOI8R),
	"KOI8U":      singleByte(charmap.KOI8U),
	"WIN866":     singleByte(charmap.CodePage866),
	"WIN874":     singleByte(charmap.Windows874),
	"WIN1250":    singleByte(charmap.Windows1250),
	"WIN1251":    singleByte(charmap.Windows1251),
	"WIN1252":    singleByte(charmap.Windows1252),
	"WIN1253":    singleByte(charmap.Windows1253),
	"WIN1254":    singleByte(charmap.Windows1254),
	"WIN1255":    singleByte(charmap.Windows1255),
	"WIN1256":    singleByte(charmap.Windows1256),
	"WIN1257":    singleByte(charmap.Windows1257),
	"WIN1258":    singleByte(charmap.Windows1258),
	"EUC_CN":     euc(simplifiedchinese.GBK),
	"EUC_JP":     euc(japanese.EUCJP),
	"EUC_KR":     euc(korean.EUCKR),
}

func charsetOf(name string) (*charset, error) {
	if build, known := charsets[name]; known {
		return build(), nil
	}
	if name == "UTF8" || name == "SQL_ASCII" {
		return nil, nil
	}
	return nil, fmt.Errorf("the database's encoding is %s, which walfeed cannot convert to UTF-8: "+
		"dump it and restore it into a database with ENCODING 'UTF8'", name)
}

func singleByte(base *charmap.Charmap, amendments ...amendment) func() *charset {
	return sync.OnceValue(func() *charset {
		c := &charset{runes: make([]uint16, 1<<7)}
		for code := range uint32(0x80) {
			c.set(0x80+code, base.DecodeByte(byte(0x80+code)))
		}
		return c.amend(amendments)
	})
}

func euc(base encoding.Encoding, amendments ...amendment) func() *charset {
	const singleShift2, firstByte, lastByte = 0x8e, 0xa1, 0xfe
	return sync.OnceValue(func() *charset {
		c := &charset{multibyte: true, runes: make([]uint16, 1<<15)}
		decoder := base.NewDecoder()
		learn := func(code uint32) {
			text, err := decoder.Bytes(codeBytes(code))
			if r, size := utf8.DecodeRune(text); err == nil && size == len(text) {
				c.set(code, r)
			}
		}
		for cell := uint32(firstByte); cell <= lastByte; cell++ {
			for row := uint32(firstByte); row <= lastByte; row++ {
				learn(row<<8 | cell)
				learn(singleShift3<<16 | row<<8 | cell)
			}
			// The other two decoders are for larger encodings, which use this byte differently.
			if base == japanese.EUCJP {
				learn(singleShift2<<8 | cell)
			}
		}
		return c.amend(amendments)
	})
}

func (c *charset) amend(amendments []amendment) *charset {
	for _, a := range amendments {
		for code, r := a.first, a.to; code <= a.last; code++ {
			c.set(code, r)
			if r != 0 {
				r++
			}
		}
	}
	return c
}

func (c *charset) set(code uint32, r rune) {
	if slot, size := c.slot(codeBytes(code)); size > 0 && r != utf8.RuneError {
		c.runes[slot] = uint16(r)
	}
}

func codeBytes(code uint32) []byte {
	var b []byte
	for ; code != 0; code >>= 8 {
		b = append([]byte{byte(code)}, b...)
	}
	return b
}
