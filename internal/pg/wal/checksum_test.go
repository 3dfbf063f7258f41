package wal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// noisyRecord returns a record with its padding, in which only the length and the CRC make sense.
func noisyRecord(size int) []byte {
	record := make([]byte, padded(size))
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(record)
	le.PutUint32(record, uint32(size))
	le.PutUint32(record[checksumAt:], checksum(record[:size]))
	return record
}

func TestSoundPrefixEndsAtTheFirstRecordThatIsNotSound(t *testing.T) {
	first := noisyRecord(41)
	for name, prefix := range map[string]func([]byte) int{"this processor's": soundPrefix, "the portable": portableSoundPrefix} {
		for size := recordHeader; size < shortRecord+9; size++ {
			input := slices.Concat(first, noisyRecord(size), first)
			expect := func(what string, input []byte, want int) {
				if got := prefix(input); got != want {
					t.Fatalf("%s prefix with %s of %d bytes is %d long, want %d", name, what, size, got, want)
				}
			}
			if size >= shortRecord {
				expect("a long record", input, len(first))
				continue
			}
			expect("a sound record", input, len(input))
			expect("a record cut short", input[:len(input)-len(first)-1], len(first))
			for i := len(first); i < len(first)+size; i++ {
				input[i] ^= 0x10
				expect("a changed record", input, len(first))
				input[i] ^= 0x10
			}
		}
	}
}

func BenchmarkChecksum(b *testing.B) {
	for _, size := range []int{34, 79, 171, 500} {
		page := slices.Repeat(noisyRecord(size), 8192/padded(size))
		run := func(form string, prefix func([]byte) int) {
			b.Run(fmt.Sprintf("form=%s/n=%d", form, size), func(b *testing.B) {
				for b.Loop() {
					prefix(page)
				}
			})
		}
		run("walfeed", soundPrefix)
		run("naive", portableSoundPrefix)
	}
}
