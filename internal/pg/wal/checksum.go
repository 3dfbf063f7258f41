package wal

import "hash/crc32"

// checksumAt is where a record's header has its CRC32C, which covers the body and then the header up to there.
const checksumAt = 20

// From this size on, hash/crc32 works on three parts at once. Below it, its two calls cost more than the sum does.
const shortRecord = 512

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum returns the CRC32C that a record of at least a header's length should have.
func checksum(record []byte) uint32 {
	return crc32.Update(crc32.Update(0, castagnoli, record[recordHeader:]), castagnoli, record[:checksumAt])
}

// portableSoundPrefix returns the length of the run of records that input begins with, of which each is short, lies in
// input with its padding, and has the right CRC.
func portableSoundPrefix(input []byte) (length int) {
	for rest := input; len(rest) >= recordHeader; rest = input[length:] {
		size := int(le.Uint32(rest))
		if size < recordHeader || size >= shortRecord || padded(size) > len(rest) || checksum(rest[:size]) != le.Uint32(rest[checksumAt:]) {
			break
		}
		length += padded(size)
	}
	return length
}

func padded(size int) int { return (size + 7) &^ 7 }
