// Package pg holds the identifiers that PostgreSQL uses for positions, transactions and objects.
package pg

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// LSN is a byte position in the write-ahead log.
type LSN uint64

// MaxLSN lies after every real position.
const MaxLSN = LSN(math.MaxUint64)

// ParseLSN reads PostgreSQL's notation, such as 16/B374D848, in either case.
func ParseLSN(text string) (LSN, error) {
	upper, lower, _ := strings.Cut(strings.TrimSpace(text), "/")
	high, highErr := strconv.ParseUint(upper, 16, 32)
	low, lowErr := strconv.ParseUint(lower, 16, 32)
	if highErr != nil || lowErr != nil {
		return 0, fmt.Errorf("%q is not an LSN: write two hexadecimal numbers with a slash, as in 16/B374D848", text)
	}
	return LSN(high<<32 | low), nil
}

// Append adds the position to dst in PostgreSQL's notation.
func (l LSN) Append(dst []byte) []byte {
	return appendHex(append(appendHex(dst, uint32(l>>32)), '/'), uint32(l))
}

func appendHex(dst []byte, n uint32) []byte {
	const ones = 0x0101010101010101
	// Each digit gets a byte of its own, and those above 9 carry into its high half.
	digits := uint64(n)
	digits = (digits | digits<<16) & 0x0000ffff_0000ffff
	digits = (digits | digits<<8) & 0x00ff_00ff_00ff_00ff
	digits = (digits | digits<<4) & (ones * 0x0f)
	letters := (digits + ones*6) >> 4 & ones
	var text [8]byte
	binary.BigEndian.PutUint64(text[:], digits+ones*'0'+letters*('A'-'0'-10))
	return append(dst, text[bits.LeadingZeros32(n|1)/4:]...)
}

func (l LSN) String() string { return string(l.Append(nil)) }

// MarshalText implements [encoding.TextMarshaler].
func (l LSN) MarshalText() ([]byte, error) { return l.Append(nil), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *LSN) UnmarshalText(text []byte) (err error) {
	*l, err = ParseLSN(string(text))
	return err
}
