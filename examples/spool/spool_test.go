package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/sinktest"
)

func TestSpool(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Destination {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		return sinktest.Destination{
			Config: sinks.Config{URL: "spool:" + dir},
			Events: func(yield func([]byte) bool) {
				names, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
				must(err)
				for _, name := range names {
					text, err := os.ReadFile(name)
					must(err)
					for line := range bytes.Lines(text) {
						if !yield(line) {
							return
						}
					}
				}
			},
			Down: func() { must(os.Rename(dir, dir+".away")) },
			Up:   func() { must(os.Rename(dir+".away", dir)) },
		}
	})
}
