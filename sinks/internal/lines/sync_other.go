//go:build !linux

package lines

import "os"

func syncData(file *os.File) error { return file.Sync() }
