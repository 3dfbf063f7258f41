package decoder

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/walfeed/walfeed/internal/pg/pgtext"
	"github.com/walfeed/walfeed/internal/pg/wal"
	"github.com/walfeed/walfeed/internal/testkit/pgtest"
)

type readBatch struct {
	input   []byte
	batch   wal.Batch
	printed Printed
}

// decodeAhead decodes a stream as the physical source does: one goroutine reads up to depth batches ahead,
// and the printers, if there are any, print them. It calls decode for each in turn.
func (p *replay) decodeAhead(stream []byte, size, depth int, printers *Printers, decode func(*readBatch)) {
	full, empty := make(chan *readBatch, depth), make(chan *readBatch, depth)
	for range depth {
		empty <- new(readBatch)
	}
	go func() {
		defer close(full)
		for piece := range slices.Chunk(stream, size) {
			b := <-empty
			b.input = append(b.input[:0], piece...)
			if p.reader.Read(b.input, &b.batch); printers != nil {
				printers.Start(&b.batch, &b.printed)
			}
			full <- b
		}
	}()
	for b := range full {
		b.printed.Wait()
		decode(b)
		b.printed.Reset()
		b.batch.Reset()
		empty <- b
	}
}

// Each change of the table keeps its file, so the printers go on guessing a codec that is no longer due.
func TestRowsPrintedAheadAreTheSameWhateverWasGuessed(t *testing.T) {
	s := startServer(t, pgtest.Newest())
	s.Exec(t, db, `create type mood as enum ('sad'); create table t (id int primary key, at timestamp, m mood, body text);
		alter table t replica identity full`)
	r := record(t, s)
	a, b := querier(s.Connect(t, db)), querier(s.Connect(t, db))
	for i, change := range []string{
		"select 1",
		"alter type mood rename value 'sad' to 'blue'",
		"alter table t rename body to note; alter table t add body text default 'old'",
		"set timezone = 'UTC'; alter table t alter at type timestamptz",
		"alter table t drop note",
		"begin; alter table t rename at to undone; insert into t (id) select generate_series(-300, -1); rollback",
	} {
		must(b("begin", "create table other (n int)", "insert into other select generate_series(1, 50)"))
		must(a(change))
		must(a(fmt.Sprintf(`insert into t (id, at, m, body) select %d + i, '2026-01-01', enum_first(null::mood),
			repeat('é"', ((i %% 5) ^ 9)::int) from generate_series(1, 300) i`, 1000*i)))
		must(b("insert into other select generate_series(1, 50)", "drop table other", "commit"))
		must(a(fmt.Sprintf("copy t (id) from program 'seq %d %d'", 1000*i+400, 1000*i+900)))
		must(a("insert into t (id) select generate_series(290, 310) on conflict (id) do update set at = '2027-01-01'"))
	}
	want := r.stop().decodeAll(t)

	for _, size := range []int{700, 20_000} {
		p := r.replay(t)
		taken, guessedWrong := 0, 0
		p.decodeAhead(r.stream, size, 8, p.NewPrinters(3), func(b *readBatch) {
			// In two parts, as when the decoder waits for a standby.
			half := len(b.batch.Frames) / 2
			check(t, p.DecodePrinted(&wal.Batch{Frames: b.batch.Frames[:half]}, &b.printed))
			check(t, p.DecodePrinted(&wal.Batch{Frames: b.batch.Frames[half:], Err: b.batch.Err}, &b.printed))
			taken += b.printed.next
			if last := len(b.printed.rows) - 1; last >= 0 && !slices.Contains(p.guessed(), b.printed.rows[last].codec) {
				guessedWrong++
			}
		})
		requireSame(t, p.events(describe), want)
		if taken < 1000 || guessedWrong == 0 {
			t.Errorf("in reads of %d bytes, %d rows were printed ahead, and %d batches under an outdated codec", size, taken, guessedWrong)
		}
	}
}

func (p *replay) guessed() (codecs []*pgtext.RowCodec) {
	for i := range p.rows.guesses {
		if known := p.rows.guesses[i].Load(); known != nil {
			codecs = append(codecs, known.codec)
		}
	}
	return codecs
}

// BenchmarkPrinters decodes WAL that is at hand, with no server and no store to share the cores with.
// The decoder's own time is the least that any number of cores could take.
func BenchmarkPrinters(b *testing.B) {
	for _, w := range workloads {
		b.Run("workload="+w.name, func(b *testing.B) {
			r := w.record(b).stop()
			r.server.Close()
			for _, count := range []int{0, 1, 2, 4} {
				b.Run(fmt.Sprint("printers=", count), func(b *testing.B) {
					var decoding time.Duration
					for b.Loop() {
						b.StopTimer()
						p := r.replay(b, discarding)
						var printers *Printers
						if count > 0 {
							printers = p.NewPrinters(count)
						}
						b.StartTimer()
						p.decodeAhead(r.stream, 256<<10, 8, printers, func(next *readBatch) {
							began := time.Now()
							check(b, p.DecodePrinted(&next.batch, &next.printed))
							decoding += time.Since(began)
						})
					}
					b.ReportMetric(float64(decoding)/float64(b.N), "decoder-ns/op")
				})
			}
		})
	}
}
