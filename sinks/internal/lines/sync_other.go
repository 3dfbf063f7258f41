//go:build !linux

package lines

import "os"

func startWriteback(*os.File) {}

func syncData(file *os.File) error { return file.Sync() }
