package pagecache

import "golang.org/x/sys/unix"

func drop(fd int, offset, size int64) { _ = unix.Fadvise(fd, offset, size, unix.FADV_DONTNEED) }

func setDirect(fd int, on bool) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if flags &^= unix.O_DIRECT; on {
		flags |= unix.O_DIRECT
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	}
	return err
}

// takeHugePages faults new memory in. The advice must not outlast that, or the kernel would fill in whatever Go later
// gives back of those addresses.
func takeHugePages(memory []byte) {
	for _, advice := range []int{unix.MADV_HUGEPAGE, unix.MADV_POPULATE_WRITE, unix.MADV_NOHUGEPAGE} {
		_ = unix.Madvise(memory, advice) // without it, the pages are ordinary ones
	}
}
