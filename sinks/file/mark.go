package file

import (
	"fmt"
	"hash/crc32"
	"io"

	"github.com/walfeed/walfeed/sinks"
)

// markWindow is how much of each end of the file a mark covers. Both ends hold LSNs and times, which no
// other feed shares. The inode is left out, so that a file can be restored or moved to another disk.
const markWindow = 4096

// mark describes a file's durable part. Data folders keep its text: "OFFSET CHECKSUM FORMAT".
type mark struct {
	offset   int64
	checksum uint32 // CRC-32 of the first markWindow bytes, then of the last ones before offset
	format   sinks.Format
}

func (m mark) String() string { return fmt.Sprintf("%d %08x %s", m.offset, m.checksum, m.format) }

func parseMark(text string) (mark, error) {
	var m mark
	var offset uint64
	_, err := fmt.Sscanf(text, "%d %x %s", &offset, &m.checksum, &m.format)
	m.offset = int64(offset)
	return m, err
}

func markAt(file io.ReaderAt, offset int64, format sinks.Format) (mark, error) {
	m := mark{offset: offset, format: format}
	window := make([]byte, min(offset, markWindow))
	for _, start := range []int64{0, offset - int64(len(window))} {
		if _, err := file.ReadAt(window, start); err != nil {
			return m, err
		}
		m.checksum = crc32.Update(m.checksum, crc32.IEEETable, window)
	}
	return m, nil
}
