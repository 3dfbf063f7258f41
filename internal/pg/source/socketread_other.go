//go:build !linux

package source

import "net"

func readSocket(conn net.Conn, p []byte) (int, error) { return conn.Read(p) }
