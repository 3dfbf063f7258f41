package jsontext

import (
	"encoding/binary"
	"math/bits"
)

// PutIfPlain copies s to the start of dst, which is at least as long, and reports whether s is ASCII that needs no
// escape, as most text is. If not, it may have copied any part of it.
func PutIfPlain(dst, s []byte) bool {
	le, n := binary.LittleEndian, len(s)
	dst = dst[:n]
	// Short text is covered by its first and its last bytes, which may overlap.
	var marks uint64
	switch {
	case n >= 16:
		return copyIfPlain(dst, s)
	case n >= 8:
		first, last := le.Uint64(s), le.Uint64(s[n-8:])
		le.PutUint64(dst, first)
		le.PutUint64(dst[n-8:], last)
		marks = borrows(first) | first | borrows(last) | last
	case n >= 4:
		both := ends(s)
		le.PutUint32(dst, uint32(both))
		le.PutUint32(dst[n-4:], uint32(both>>32))
		marks = borrows(both) | both
	case n > 0:
		dst[0], dst[n/2], dst[n-1] = s[0], s[n/2], s[n-1]
		all := uint64(s[0]) | uint64(s[n/2])<<8 | uint64(s[n-1])<<16
		marks = (borrows(all) | all) & 0xffffff
	}
	return marks&highBits == 0
}

func portableCopyIfPlain(dst, s []byte) bool {
	copy(dst, s)
	return IsPlainASCII(s)
}

// BeginsPlain reports whether the n lowest bytes of a word stand for themselves in a JSON string.
func BeginsPlain(word uint64, n int) bool { return bits.TrailingZeros64(escapeMask(word)) >= 8*n }
