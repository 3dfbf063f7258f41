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

func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
