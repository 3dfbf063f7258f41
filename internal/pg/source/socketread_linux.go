package source

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// readSocket is conn.Read, without telling Go's scheduler of the system call, which on a socket never blocks.
// A large read lasts long enough for the scheduler to hand the processor to another thread, at a cost of 4% of a catch-up.
func readSocket(conn net.Conn, p []byte) (int, error) {
	socket, is := conn.(syscall.Conn)
	if !is || len(p) == 0 {
		return conn.Read(p)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var n uintptr
	var errno syscall.Errno
	err = raw.Read(func(fd uintptr) (done bool) {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		}
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: conn.RemoteAddr().Network(), Addr: conn.RemoteAddr(), Err: os.NewSyscallError("read", errno)}
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}
