package jsontext

// copyIfPlain is [portableCopyIfPlain] for at least 16 bytes. It needs only SSE2, which every amd64 processor has.
//
//go:noescape
func copyIfPlain(dst, s []byte) bool
