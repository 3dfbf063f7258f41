package pagecache

import (
	"errors"
	"io"
	"syscall"
	"unsafe"
)

// Page is the unit in which writes bypass the cache. It is the largest page that kernels have, so that none is half cached.
const Page = 64 << 10

// File is a file that is written at its end.
type File interface {
	io.Writer
	Fd() uintptr
}

// hugePage is the size of a transparent huge page on amd64, and on arm64 with the usual pages.
const hugePage = 2 << 20

// NewBuffer returns an empty buffer for [Bypass] that holds size bytes. It may be cut into several at multiples of [Page].
// It lies in huge pages if it can, because the kernel pins each page of a write, and lists it for the disk.
func NewBuffer(size int) []byte {
	whole := (size + hugePage - 1) &^ (hugePage - 1)
	memory := make([]byte, whole+hugePage)
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(memory))) % hugePage)
	takeHugePages(memory[start : start+whole])
	return memory[start : start : start+size]
}

// Bypass writes a buffer from [NewBuffer] to a file that ends at a multiple of [Page]. The disk takes the whole pages
// straight from the buffer, for a tenth of the CPU time that the cache costs, and the call waits for it.
// Whatever the file system will not take that way is written as usual. Meanwhile the descriptor has O_DIRECT set,
// and must not be read from.
func Bypass(file File, buffer []byte) (err error) {
	written := 0
	if pages := buffer[:len(buffer)&^(Page-1)]; len(pages) > 0 && setDirect(int(file.Fd()), true) == nil {
		if written, err = file.Write(pages); errors.Is(err, syscall.EINVAL) {
			err = nil
		}
		err = errors.Join(err, setDirect(int(file.Fd()), false))
	}
	if err == nil && written < len(buffer) {
		_, err = file.Write(buffer[written:])
	}
	return err
}
