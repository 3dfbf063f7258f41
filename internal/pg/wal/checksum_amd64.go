package wal

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// soundPrefix is [portableSoundPrefix] in one call for a whole page.
func soundPrefix(input []byte) int {
	if !cpu.X86.HasSSE42 {
		return portableSoundPrefix(input)
	}
	return soundPrefixSSE42(input, &beforeZeros)
}

//go:noescape
func soundPrefixSSE42(input []byte, beforeZeros *[8]uint32) int

// beforeZeros has, for each n, the state of a CRC that n bytes of zeros take to the one that a CRC starts in.
// Starting there, a body may be filled up to whole words at its front, so that no branch depends on its odd bytes.
var beforeZeros = func() (states [8]uint32) {
	state := ^uint32(0)
	for n := range states {
		states[n] = state
		for range 8 {
			carried := state >> 31
			state = (state^carried*crc32.Castagnoli)<<1 | carried
		}
	}
	return states
}()
