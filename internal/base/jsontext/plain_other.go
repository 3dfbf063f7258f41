//go:build !amd64

package jsontext

func copyIfPlain(dst, s []byte) bool { return portableCopyIfPlain(dst, s) }
