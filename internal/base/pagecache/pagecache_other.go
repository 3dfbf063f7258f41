//go:build !linux

package pagecache

import "errors"

func drop(int, int64, int64) {}

func setDirect(int, bool) error { return errors.ErrUnsupported }

func takeHugePages([]byte) {}
