package file

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walfeed/walfeed/sinks"
)

// lockPatience gives a process that was just killed the time to let go.
var lockPatience = 3 * time.Second

func (s *sink) Check(context.Context) error {
	info, err := os.Stat(s.path)
	target := s.path
	if errors.Is(err, os.ErrNotExist) {
		target = filepath.Dir(s.path)
	} else if err != nil {
		return explain(err)
	} else if !info.Mode().IsRegular() {
		return sinks.Halt(fmt.Errorf("%s is not a regular file, so it could not be cut back after a crash: name a file, or redirect --sink stdout to it", s.path))
	}
	if err := unix.Access(target, unix.R_OK|unix.W_OK); err != nil {
		return explain(&os.PathError{Op: "write to", Path: target, Err: err})
	}
	return nil
}

func (s *sink) openLocked(ctx context.Context, create bool) (*os.File, error) {
	// Appending means that what another program adds is never written over.
	flags := os.O_RDWR | os.O_APPEND
	if create {
		flags |= os.O_CREATE
	} else if _, err := os.Stat(s.path); errors.Is(err, os.ErrNotExist) {
		return nil, s.refuse("is missing")
	}
	if err := s.Check(ctx); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(s.path, flags, 0o666)
	if err != nil {
		return nil, explain(err)
	}
	if err := lock(ctx, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func lock(ctx context.Context, file *os.File) error {
	deadline := time.Now().Add(lockPatience)
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return &os.PathError{Op: "lock", Path: file.Name(), Err: err}
		case time.Now().After(deadline):
			return sinks.Halt(fmt.Errorf("%s is in use by another sink or another walfeed: stop that one, or choose another path", file.Name()))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// syncWithFolder syncs the file and, if it may be new, the folder that names it.
func syncWithFolder(file *os.File, isNew bool) error {
	if err := file.Sync(); err != nil || !isNew {
		return explain(err)
	}
	path, err := filepath.EvalSymlinks(file.Name())
	if err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// explain adds the remedy to a system error, and halts on those that waiting does not mend.
func explain(err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("%w: free some space, and the sink goes on with nothing lost", err)
	case errors.Is(err, os.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return sinks.Halt(fmt.Errorf("%w: create the folder, or choose another path", err))
	case errors.Is(err, os.ErrPermission):
		return sinks.Halt(fmt.Errorf("%w: let walfeed's user read and write there, or choose another path", err))
	}
	return err
}
