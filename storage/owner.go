package storage

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// checkOwner refuses a store that another user made: opening one writes files, which that user may be unable to read.
// The folder's own owner says little, since a volume may belong to anyone.
func checkOwner(dir string) error {
	folder, err := os.Stat(dir)
	if err != nil {
		return nil //nolint:nilerr // inspect says what is wrong
	}
	made, err := os.Stat(filepath.Join(dir, formatFile))
	if os.IsPermission(err) {
		made = folder
	} else if err != nil {
		return nil //nolint:nilerr // there is no store yet, or inspect says what is wrong
	}
	owner, self := ownerOf(made), os.Geteuid()
	if owner == self {
		return nil
	}
	// Some mounts give all files one owner, whoever makes them. And walfeed makes the folder private, so if its
	// group may write, someone has shared it, as Kubernetes does for a pod whose uid may change.
	shared := self != 0 && folder.Mode()&0o020 != 0
	if becomes, writable := ownerOfNewFile(dir); writable && (becomes == owner || shared) {
		return nil
	}
	return fmt.Errorf("the data folder %s belongs to the user %s, who may be unable to read what %s would leave there: "+
		"run walfeed as %[2]s or, if the service is to run as %[3]s from now on, hand the folder over with `chown -R %[3]s`",
		dir, userName(owner), userName(self))
}

func ownerOf(file fs.FileInfo) int { return int(file.Sys().(*syscall.Stat_t).Uid) }

func ownerOfNewFile(dir string) (owner int, writable bool) {
	probe, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return 0, false
	}
	info, err := probe.Stat()
	_, _ = probe.Close(), os.Remove(probe.Name()) // at worst an empty file remains
	if err != nil {
		return 0, false
	}
	return ownerOf(info), true
}

func userName(uid int) string {
	if known, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return known.Username
	}
	return strconv.Itoa(uid)
}
