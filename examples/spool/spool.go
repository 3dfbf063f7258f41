package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/walfeed/walfeed/sinks"
)

// spool puts numbered files of whole transactions into a folder, for a batch job to pick up and delete.
// A file appears by a rename, so no reader sees half of one. Delivery is at least once.
type spool struct {
	dir     string
	encoder *sinks.Encoder
	text    []byte
	pending *os.File
	number  uint64 // of the last file
}

func newSpool(config sinks.Config) (sinks.Sink, error) {
	_, dir, _ := strings.Cut(config.URL, ":")
	if dir == "" {
		return nil, errors.New("name a folder, as in spool:/var/spool/orders")
	}
	return &spool{dir: dir, encoder: sinks.NewEncoder(config)}, nil
}

func (s *spool) Open(_ context.Context, saved sinks.Position) (sinks.Position, error) {
	// The mark keeps the numbers rising when the folder has been emptied. But it may be a few commits old.
	s.number, _ = strconv.ParseUint(saved.Mark, 10, 64)
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		number, _ := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ".jsonl"), 10, 64)
		s.number = max(s.number, number)
	}
	return saved, err
}

func (s *spool) Write(_ context.Context, events []sinks.Event) (err error) {
	if s.pending == nil {
		// This also discards what a killed run left.
		if s.pending, err = os.Create(filepath.Join(s.dir, ".pending")); err != nil {
			return err
		}
	}
	s.text = s.text[:0]
	for i := range events {
		if s.text, err = s.encoder.AppendLines(s.text, &events[i]); err != nil {
			return err
		}
	}
	_, err = s.pending.Write(s.text)
	return err
}

func (s *spool) Commit(_ context.Context, at sinks.Position) (sinks.Position, error) {
	if file := s.pending; file != nil {
		if err := errors.Join(file.Sync(), s.Close()); err != nil {
			return at, err
		}
		s.number++
		if err := os.Rename(file.Name(), filepath.Join(s.dir, fmt.Sprintf("%012d.jsonl", s.number))); err != nil {
			return at, err
		}
		dir, err := os.Open(s.dir)
		if err != nil {
			return at, err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return at, err
		}
	}
	at.Mark = strconv.FormatUint(s.number, 10)
	return at, nil
}

func (s *spool) Close() error {
	file := s.pending
	if s.pending = nil; file == nil {
		return nil
	}
	return file.Close()
}
