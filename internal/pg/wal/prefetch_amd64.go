package wal

//go:noescape
func prefetch(frames []Frame)
