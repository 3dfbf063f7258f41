package stdout

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/sinktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pipe returns a pipe that blocks, as a shell's does.
func pipe(t *testing.T) (reader, writer *os.File) {
	var fds [2]int
	must(t, unix.Pipe(fds[:]))
	reader, writer = os.NewFile(uintptr(fds[0]), "reader"), os.NewFile(uintptr(fds[1]), "writer")
	t.Cleanup(func() { _, _ = writer.Close(), reader.Close() })
	return reader, writer
}

// gate is a file that can stop taking data.
type gate struct {
	sync.Mutex
	file *os.File
}

func (g *gate) Write(text []byte) (int, error) {
	g.Lock()
	defer g.Unlock()
	return g.file.Write(text)
}

func TestSuite(t *testing.T) {
	defer func(fd int) { standard.fd = fd }(standard.fd)
	sinktest.Run(t, func(t *testing.T) sinktest.Destination {
		reader, writer := pipe(t)
		standard.fd = int(writer.Fd())
		file, err := os.Create(filepath.Join(t.TempDir(), "read"))
		must(t, err)
		t.Cleanup(func() { must(t, file.Close()) })
		consumer, fences := &gate{file: file}, 0
		go func() { _, _ = io.Copy(consumer, reader) }()
		return sinktest.Destination{
			Config: sinks.Config{URL: "stdout"},
			Events: func(yield func([]byte) bool) {
				// One more empty line shows when the consumer has caught up.
				_, err := writer.WriteString("\n")
				must(t, err)
				var text []byte
				for fences++; bytes.Count(text, []byte("\n\n")) < fences; time.Sleep(10 * time.Millisecond) {
					text, err = os.ReadFile(file.Name())
					must(t, err)
				}
				bytes.Lines(text)(yield)
			},
			Down: consumer.Lock,
			Up:   consumer.Unlock,
		}
	})
}

var message = []sinks.Event{{Op: sinks.OpMessage, LSN: 1, Message: &sinks.Message{Content: []byte("hello")}}}

func open(t *testing.T, o *output) sinks.Sink {
	s, err := o.newSink(sinks.Config{URL: "stdout"})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	_, err = s.Open(t.Context(), sinks.Position{})
	must(t, err)
	return s
}

func TestClosedPipeHalts(t *testing.T) {
	reader, writer := pipe(t)
	s := open(t, newOutput(int(writer.Fd())))
	must(t, reader.Close())
	if err := s.Write(t.Context(), message); !errors.Is(err, sinks.ErrHalted) {
		t.Fatalf("got %v; want a halt", err)
	}
}

func TestSmallWritesGiveWayToCancellation(t *testing.T) {
	_, writer := pipe(t)
	s := open(t, newOutput(int(writer.Fd())))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	var err error
	for err == nil {
		err = s.Write(ctx, message)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func TestTornLineIsEndedBeforeTheNext(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "out"))
	must(t, err)
	defer file.Close()
	const room = 1 << 20 // past the end of the test binary's own files
	_, err = file.Seek(room, io.SeekStart)
	must(t, err)
	o := newOutput(int(file.Fd()))
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: room + 5, Max: limit.Max}))
	err = open(t, o).Write(t.Context(), message)
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit))
	if err == nil || errors.Is(err, sinks.ErrHalted) {
		t.Fatalf("got %v; want a passing error", err)
	}
	must(t, open(t, o).Write(t.Context(), message))
	text, err := os.ReadFile(file.Name())
	must(t, err)
	if !bytes.HasPrefix(text[room:], []byte(`{"op"`+"\n"+`{"op":"message"`)) {
		t.Fatalf("got %q", text[room:])
	}
}
