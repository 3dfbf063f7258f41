package file

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/walfeed/walfeed/internal/base/pagecache"
)

// A burst begins with the write that makes burstBytes within burstTime, and lasts for as long as that pace is kept.
const (
	burstBytes = 2 << 20
	burstTime  = 25 * time.Millisecond
	// burstBuffers is how many times burstBytes may be on their way to the disk.
	burstBuffers = 3
	// burstSlack lets a batch that begins in a buffer end there too.
	burstSlack = 512 << 10
)

const bufferSize = burstBytes + burstSlack

// burstMemory holds one burst's buffers.
type burstMemory [burstBuffers * bufferSize]byte

var spareMemory = sync.Pool{New: func() any {
	const size = len(burstMemory{})
	return (*burstMemory)(pagecache.NewBuffer(size)[:size])
}}

// appender adds to the end of a file. Ordinarily that is one system call. In a burst, the page cache would take more
// CPU time than making the lines does, so they are gathered, and a goroutine writes them past it, in order.
type appender struct {
	// guard is held by whoever calls a method. When a burst slackens, a timer takes it and calls slackened, which is to flush.
	guard     sync.Locker
	slackened func()
	// inFlight counts the last bytes that write has taken, which the file is not known to have.
	inFlight int64
	// recent counts the bytes written since a moment that is less than burstTime ago.
	recent int
	since  time.Time
	burst  *burst
	// failure is that of a write whose caller had gone on.
	failure error
}

type burst struct {
	file    pagecache.File
	memory  *burstMemory
	filling []byte
	// Each buffer goes round: out through full, and back through written.
	full    chan []byte
	written chan outcome
	// timer ends the burst if the buffer that was begun is not filled in time.
	timer *time.Timer
	begun time.Time
}

type outcome struct {
	buffer []byte
	err    error
}

// memory returns the empty end of the buffer that is being filled, or nil. Text that is made there need not be copied.
// It is valid until the next write or flush.
func (a *appender) memory() []byte {
	if a.burst == nil {
		return nil
	}
	return a.burst.filling[len(a.burst.filling):]
}

// write adds text to a file that has size bytes with all that it was given before. The file may differ only after flush.
func (a *appender) write(file pagecache.File, size int64, text []byte) error {
	if a.burst == nil && a.failure == nil {
		toPageEnd := int(-size & (pagecache.Page - 1))
		if !a.keepsPace(len(text)) || len(text) < toPageEnd {
			_, err := file.Write(text)
			return err
		}
		if _, err := file.Write(text[:toPageEnd]); err != nil {
			return err
		}
		a.begin(file)
		text = text[toPageEnd:]
	}
	a.inFlight += int64(len(text))
	for len(text) > 0 && a.failure == nil {
		b := a.burst
		fits := min(len(text), burstBytes-len(b.filling))
		b.filling, text = append(b.filling, text[:fits]...), text[fits:]
		if len(b.filling) == burstBytes {
			b.full <- b.filling
			b.filling = a.takeBack(<-b.written)
			b.begun = time.Now()
			b.timer.Reset(burstTime)
		}
	}
	return a.failure
}

// takeBack returns the buffer, empty.
func (a *appender) takeBack(done outcome) []byte {
	if a.failure = cmp.Or(a.failure, done.err); a.failure == nil {
		a.inFlight -= int64(len(done.buffer))
	}
	return done.buffer[:0]
}

func (a *appender) keepsPace(bytes int) bool {
	if now := time.Now(); now.Sub(a.since) > burstTime {
		a.recent, a.since = 0, now
	}
	a.recent += bytes
	return a.recent >= burstBytes
}

func (a *appender) begin(file pagecache.File) {
	b := &burst{file: file, begun: time.Now(), full: make(chan []byte, burstBuffers), written: make(chan outcome, burstBuffers)}
	b.memory = spareMemory.Get().(*burstMemory)
	for buffer := range slices.Chunk(b.memory[:], bufferSize) {
		b.written <- outcome{buffer: buffer[:0]}
	}
	b.filling = a.takeBack(<-b.written)
	b.timer = time.AfterFunc(burstTime, func() {
		a.guard.Lock()
		defer a.guard.Unlock()
		if a.burst == b && time.Since(b.begun) >= burstTime {
			a.slackened()
		}
	})
	a.burst = b
	go b.run()
}

// run writes nothing after a failure, since that would leave a gap.
func (b *burst) run() {
	defer close(b.written)
	var err error
	for buffer := range b.full {
		if err == nil {
			err = pagecache.Bypass(b.file, buffer)
		}
		b.written <- outcome{buffer, err}
	}
}

// flush returns once the file has all that write has taken. After an error, it may lack what is in flight.
func (a *appender) flush() error {
	if b := a.burst; b != nil {
		b.timer.Stop()
		b.full <- b.filling
		close(b.full)
		for done := range b.written {
			a.takeBack(done)
		}
		spareMemory.Put(b.memory)
		a.burst = nil
	}
	return a.failure
}
