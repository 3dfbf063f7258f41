//go:build !amd64

package wal

func prefetch([]Frame) {}
