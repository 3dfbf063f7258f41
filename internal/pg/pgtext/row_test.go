package pgtext

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/walfeed/walfeed/internal/base/jsontext"
	"github.com/walfeed/walfeed/internal/pg/heap"
)

// randomRow makes a table from the samples' types, and one of its tuples as the WAL logs it.
func randomRow(random *rand.Rand, samples []sample) (attributes []Attribute, logged []byte) {
	count := random.IntN(1 << random.IntN(10))
	stored, nullShare := count-random.IntN(count+1)*random.IntN(2), random.IntN(3)
	nulls, anyNull := make([]byte, (stored+7)/8), false
	var data []byte
	for i := range count {
		s := samples[random.IntN(len(samples)>>random.IntN(4))] // the common types come first
		a := Attribute{Layout: s.Type.Layout}
		if random.IntN(20) > 0 {
			a.Codec, a.Key = Compile(s.Type), fmt.Appendf(nil, `,"%s%d":`, strings.Repeat("k", random.IntN(32)), i)
			if random.IntN(2) == 0 {
				a.Missing = []byte(`"missing"`)
			}
		}
		attributes = append(attributes, a)
		if i < stored && random.IntN(4) >= nullShare {
			nulls[i/8] |= 1 << (i % 8)
			data = appendStored(data, a.Layout, varied(random, s))
		} else if i < stored {
			anyNull = true
		}
	}
	logged = append(le.AppendUint16(nil, uint16(stored)), 0, 0, 0)
	if anyNull {
		logged = append(logged, nulls...)
		logged[2] = 1
	}
	const unlogged = 18
	logged = append(logged, make([]byte, -(unlogged+len(logged))&7)...)
	logged[4] = byte(unlogged + len(logged))
	return attributes, append(logged, data...)
}

// varied returns the sample's payload or, for the types that rows treat apart, some other value.
func varied(random *rand.Rand, s sample) []byte {
	switch s.Name {
	case "bool":
		return []byte{byte(random.IntN(2))}
	case "int4", "int8":
		return le.AppendUint64(nil, uint64(int64(random.Uint64())>>random.IntN(64)))[:len(s.Payload)]
	case "text":
		return []byte(strings.Repeat("x", random.IntN(140)) + []string{"", "", "\"", "é", "\xff"}[random.IntN(5)])
	case "numeric": // 1 and up to 200 zeros
		return le.AppendUint16(le.AppendUint16(nil, numericShort|uint16(random.IntN(51))), 1)
	}
	return s.Payload
}

func appendStored(data []byte, layout heap.Layout, payload []byte) []byte {
	if layout.Len == heap.Varlena && len(payload) < 127 {
		return append(append(data, byte(len(payload)+1)<<1|1), payload...)
	}
	data = append(data, make([]byte, layout.Aligned(len(data))-len(data))...)
	if layout.Len == heap.Varlena {
		data = le.AppendUint32(data, uint32(len(payload)+4)<<2)
	}
	return append(data, payload...)
}

// printValueByValue returns nil for a tuple that AppendRow is to decline.
func printValueByValue(p *Printer, attributes []Attribute, logged []byte) []byte {
	var layouts []heap.Layout
	for _, a := range attributes {
		layouts = append(layouts, a.Layout)
	}
	values := make([][]byte, len(layouts))
	stored, err := heap.SplitLogged(logged, layouts, values)
	if err != nil || stored > len(layouts) || heap.HasExternal(logged) {
		return nil
	}
	var text []byte
	for i, a := range attributes {
		switch text = append(text, a.Key...); {
		case a.Codec == nil:
		case i >= stored && a.Missing != nil:
			text = append(text, a.Missing...)
		case values[i] == nil:
			text = append(text, "null"...)
		default:
			if a.Layout.Len == heap.Varlena {
				values[i], err = new(heap.Detoaster).Inline(values[i])
			}
			if err == nil {
				text, err = p.AppendJSON(text, a.Codec, values[i])
			}
			if err != nil {
				return nil
			}
		}
	}
	return jsontext.CloseObject(text, 0)
}

func TestARowIsPrintedAsItsValuesAre(t *testing.T) {
	random, samples, p := rand.New(rand.NewPCG(1, 1)), readSamples(t), newPrinter(t, "UTF8")
	for round := range 3000 {
		attributes, logged := randomRow(random, samples)
		codec := CompileRow(attributes)
		for damage := range 4 {
			want := printValueByValue(p, attributes, logged)
			got, printed := p.AppendRow(append(make([]byte, 0, 1+random.IntN(300)), '>'), codec, logged)
			if printed != (want != nil) || !bytes.Equal(got[1:], want) || damage == 0 && !printed {
				t.Fatalf("round %d: the tuple %x gives\n%s\nand value by value\n%s", round, logged, got[1:], want)
			}
			if logged[random.IntN(len(logged))] ^= 1 << random.IntN(8); damage == 2 {
				logged = logged[:1+random.IntN(len(logged))]
			}
		}
	}
}
