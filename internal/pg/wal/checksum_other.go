//go:build !amd64

package wal

func soundPrefix(input []byte) int { return portableSoundPrefix(input) }
