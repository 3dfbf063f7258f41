package jsontext

import (
	"encoding/binary"
	"math/bits"

	"github.com/walfeed/walfeed/internal/pg"
)

const zeros = lowBits * '0'

// spread puts the eight decimal digits of n < 1e8 in the bytes of a word, first digit lowest.
// Each step halves every lane at once, dividing by a multiplication and a shift.
func spread(n uint64) uint64 {
	fours := n/1e4 | n%1e4<<32
	high := fours * 10486 >> 20 & 0x0000007f_0000007f
	twos := high | (fours-100*high)<<16
	tens := twos * 103 >> 10 & 0x000f_000f_000f_000f
	return tens | (twos-10*tens)<<8
}

var pairs = func() (table [128]uint16) {
	for n := range uint16(100) {
		table[n] = '0' + n/10 | ('0'+n%10)<<8
	}
	return table
}()

// pair gives the two characters of n < 100, first one lowest.
func pair(n uint32) uint64 { return uint64(pairs[n&127]) }

// AppendInt appends n in decimal.
func AppendInt(dst []byte, n int64) []byte {
	if n < 0 {
		dst, n = append(dst, '-'), -n
	}
	return AppendUint(dst, uint64(n))
}

// AppendUint appends n in decimal.
func AppendUint(dst []byte, n uint64) []byte {
	if n < 10 {
		return append(dst, '0'+byte(n))
	}
	if n < 100 {
		return binary.LittleEndian.AppendUint16(dst, uint16(pair(uint32(n))))
	}
	if n >= 1e8 {
		return binary.LittleEndian.AppendUint64(AppendUint(dst, n/1e8), spread(n%1e8)|zeros)
	}
	digits := spread(n)
	leading := bits.TrailingZeros64(digits) / 8
	dst = binary.LittleEndian.AppendUint64(dst, (digits|zeros)>>(8*leading&63))
	return dst[:len(dst)-leading]
}

// IntRoom is how many bytes [PutInt] may write.
const IntRoom = 32

// PutInt is [AppendInt] for the start of a buffer that is known to have room. It returns the length.
func PutInt(dst *[IntRoom]byte, n int64) int {
	dst[0] = '-'
	at, magnitude := int(uint64(n)>>63), uint64(max(n, -n))
	if magnitude >= 1e8 {
		return len(AppendInt(dst[:0], n))
	}
	digits := spread(magnitude)
	leading := bits.TrailingZeros64(digits|1<<56) / 8
	binary.LittleEndian.PutUint64(dst[at:], (digits|zeros)>>(8*leading&63))
	return at + 8 - leading
}

// AppendDigits appends the last width digits of n < 1e8, with leading zeros. The width is 1 to 8.
func AppendDigits(dst []byte, n uint32, width int) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, (spread(uint64(n))|zeros)>>(8*(8-width)&63))
	return dst[:len(dst)-8+width]
}

// AppendDate appends YYYY-MM-DD, with more digits for a year past 9999.
func AppendDate(dst []byte, year, month, day uint32) []byte {
	if year > 9999 {
		dst, year = AppendUint(dst, uint64(year/1e4)), year%1e4
	}
	dst = binary.LittleEndian.AppendUint64(dst, pair(year/100)|pair(year%100)<<16|'-'<<32|pair(month)<<40|'-'<<56)
	return binary.LittleEndian.AppendUint16(dst, uint16(pair(day)))
}

// AppendClock appends less than a hundred hours' worth of seconds as HH:MM:SS.
func AppendClock(dst []byte, seconds uint32) []byte {
	return binary.LittleEndian.AppendUint64(dst, pair(seconds/3600)|':'<<16|pair(seconds/60%60)<<24|':'<<40|pair(seconds%60)<<48)
}

// Clock prints times, and is quickest when they follow each other within a second.
type Clock struct {
	second pg.Timestamp
	// text is that second, up to its decimal point.
	text []byte
}

// Append appends t as in 2026-03-01T09:30:00.120000Z, without quotes.
func (c *Clock) Append(dst []byte, t pg.Timestamp) []byte {
	const perSecond, fraction = 1e6, len("000000Z")
	micros := (t%perSecond + perSecond) % perSecond
	if t-micros != c.second || c.text == nil {
		text := appendTime(c.text[:0], t)
		c.second, c.text = t-micros, text[:len(text)-fraction]
	}
	return append(AppendDigits(AppendPadded(dst, c.text), uint32(micros), 6), 'Z')
}

func appendTime(dst []byte, t pg.Timestamp) []byte {
	moment := t.Time()
	year, month, day := moment.Date()
	if year < 1970 {
		return moment.AppendFormat(dst, "2006-01-02T15:04:05.000000Z")
	}
	dst = append(AppendDate(dst, uint32(year), uint32(month), uint32(day)), 'T')
	dst = append(AppendClock(dst, uint32(moment.Unix()%86400)), '.')
	return append(AppendDigits(dst, uint32(moment.Nanosecond()/1000), 6), 'Z')
}
