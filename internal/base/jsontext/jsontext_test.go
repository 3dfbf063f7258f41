package jsontext

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/walfeed/walfeed/internal/pg"
)

// checkString compares with encoding/json, rune by rune so as to skip its extra escapes.
func checkString(t *testing.T, s string) {
	want := []byte{'"'}
	for _, r := range s {
		if r < ' ' || r == '"' || r == '\\' {
			quoted, _ := json.Marshal(string(r))
			want = append(want, quoted[1:len(quoted)-1]...)
		} else {
			want = utf8.AppendRune(want, r)
		}
	}
	want = append(want, '"')
	if got := AppendString(nil, []byte(s)); !bytes.Equal(got, want) {
		t.Fatalf("AppendString(%q) = %s, want %s", s, got, want)
	}
	if plain := len(want) == utf8.RuneCountInString(s)+2; IsPlainASCII([]byte(s)) != plain {
		t.Fatalf("IsPlainASCII(%q) is not %t", s, plain)
	}
	checkPlain(t, s)
	if got := AppendUnquoted(nil, want); string(got) != s {
		t.Fatalf("AppendUnquoted(%s) = %q", want, got)
	}
	if whole, cut := StringEnd(append(want, `,"x"`...)), StringEnd(want[:len(want)-1]); whole != len(want) || cut != -1 {
		t.Fatalf("StringEnd(%s) = %d, and %d without its last quote", want, whole, cut)
	}
}

func checkPlain(t *testing.T, s string) {
	room, plain := []byte(strings.Repeat("-", len(s)+1)), IsPlainASCII([]byte(s))
	if PutIfPlain(room, []byte(s)) != plain || plain && string(room) != s+"-" {
		t.Fatalf("PutIfPlain(%q) leaves %q, or is not %t", s, room, plain)
	}
	if portableCopyIfPlain(room, []byte(s)) != plain || string(room) != s+"-" {
		t.Fatalf("portableCopyIfPlain(%q) leaves %q, or is not %t", s, room, plain)
	}
	word := binary.LittleEndian.Uint64([]byte(s + `""""""""`))
	if n := min(len(s), 8); BeginsPlain(word, n) != (PlainPrefix([]byte(s)) >= n) {
		t.Fatalf("BeginsPlain is wrong of %q", s)
	}
}

func TestEveryCharacterAtEveryPlace(t *testing.T) {
	for r := range rune(0x100) {
		for before := range 35 {
			for _, after := range []int{0, 1, 7, 8, 9, 15, 16} {
				checkString(t, strings.Repeat("#", before)+string(r)+strings.Repeat(" ", after))
			}
		}
	}
}

func TestStringsThatAreDenseWithEscapes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, `"`, `\`, `\`, "\n", "\x01", "é", "a", "#", "]", "abcdefg", strings.Repeat("x", 70)}
	for range 20_000 {
		var text string
		for range random.IntN(40) {
			text += pieces[random.IntN(len(pieces))]
		}
		checkString(t, text)
		// Value.AppendText passes this on to outside sinks, which expect what append does.
		room := make([]byte, len(text)+8)
		AppendUnquoted(room[:0], AppendString(nil, []byte(text)))
		if string(room) != text+"\x00\x00\x00\x00\x00\x00\x00\x00" {
			t.Fatalf("unquoting %q leaves %q in the buffer", text, room)
		}
	}
}

func FuzzString(f *testing.F) {
	for _, s := range []string{"", `\ud83d\ude00`, `\ud83d\u0041\ude00`, `\/\u00e9\b`, `\u12`, `\x`, `a\`, "\"\n\u2028"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		quoted := []byte(`"` + s + `"`)
		got := AppendUnquoted(nil, quoted)
		if !utf8.ValidString(s) {
			return
		}
		checkString(t, s)
		var want string
		if json.Unmarshal(quoted, &want) == nil && string(got) != want {
			t.Fatalf("AppendUnquoted(%s) = %q, want %q", quoted, got, want)
		}
	})
}

func TestIntegers(t *testing.T) {
	numbers := []uint64{math.MaxUint64, math.MaxInt64, 1 << 63}
	for power := uint64(1); power < 1e19; power *= 10 {
		numbers = append(numbers, power-1, power, power+1, -power)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for n := range uint64(100_000) {
		numbers = append(numbers, n, n*1e4, random.Uint64()>>random.IntN(64))
	}
	for _, n := range numbers {
		if got := string(AppendUint(nil, n)); got != strconv.FormatUint(n, 10) {
			t.Fatalf("AppendUint(%d) = %s", n, got)
		}
		if got := string(AppendInt(nil, int64(n))); got != strconv.FormatInt(int64(n), 10) {
			t.Fatalf("AppendInt(%d) = %s", int64(n), got)
		}
		var room [IntRoom]byte
		if got := string(room[:PutInt(&room, int64(n))]); got != strconv.FormatInt(int64(n), 10) {
			t.Fatalf("PutInt(%d) = %s", int64(n), got)
		}
		width := 1 + random.IntN(8)
		if got := string(AppendDigits(nil, uint32(n%1e8), width)); got != fmt.Sprintf("%08d", n%1e8)[8-width:] {
			t.Fatalf("AppendDigits(%d, %d) = %s", n%1e8, width, got)
		}
	}
}

func TestTimes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var clock Clock
	for range 20_000 {
		moment := pg.Timestamp(int64(random.Uint64()) >> (1 + random.IntN(63)))
		for range 3 {
			if got, want := string(clock.Append(nil, moment)), moment.Time().Format("2006-01-02T15:04:05.000000Z"); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
			moment += pg.Timestamp(random.IntN(1e6) - 5e5)
		}
	}
}

func TestAppendPadded(t *testing.T) {
	text := strings.Repeat("0123456789", 5)
	for size := range len(text) {
		for room := range len(text) {
			dst := append(make([]byte, 0, 1+room), '>')
			if got := string(AppendPadded(dst, Pad([]byte(text[:size])))); got != ">"+text[:size] {
				t.Fatalf("%d bytes into room for %d give %q", size, room, got)
			}
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	dst, text, quoted := make([]byte, 0, 256), []byte("a \"quoted\"\x01 word"), []byte(`"\u00e9\n"`)
	var clock Clock
	if n := testing.AllocsPerRun(10, func() {
		clock.Append(AppendInt(AppendUnquoted(AppendString(dst, text), quoted), math.MinInt64), 1e15)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAppendString(b *testing.B) {
	dst, text := make([]byte, 0, 2048), bytes.Repeat([]byte("The quick brown fox jumps over the lazy dog. "), 20)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		AppendString(dst, text)
	}
}

func BenchmarkClock(b *testing.B) {
	var clock Clock
	dst, now := make([]byte, 0, 64), pg.TimestampOf(time.Now())
	for b.Loop() {
		clock.Append(dst, now)
	}
}
