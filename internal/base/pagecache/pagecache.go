// Package pagecache keeps files that are written once out of the kernel's cache. That works only on Linux.
//
// Left alone, a backlog would fill the page cache with data that nobody reads again. That takes memory
// from whatever else runs on the machine, and fresh pages cost more to fill than ones just given back.
package pagecache

// Drop gives back the pages of a range that are already on disk. A size of 0 reaches to the end.
func Drop(fd uintptr, offset, size int64) { drop(int(fd), offset, size) }
