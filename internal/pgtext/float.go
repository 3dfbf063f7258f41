package pgtext

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
)

// floatFormat describes float4 or float8.
type floatFormat struct {
	bits, mantissaBits int
	// Magnitudes from plainFrom up to plainBelow print without an exponent.
	plainFrom, plainBelow float64
}

var (
	single = floatFormat{32, 24, float64(float32(1e-4)), 1e6}
	double = floatFormat{64, 53, 1e-4, 1e15}
)

func isFinite(b []byte) bool {
	if len(b) == 4 {
		return le.Uint32(b)>>23&0xff != 0xff
	}
	return le.Uint64(b)>>52&0x7ff != 0x7ff
}

func printFloat32(_ *Printer, dst, b []byte) []byte {
	return single.append(dst, float64(math.Float32frombits(le.Uint32(b))))
}

func printFloat64(_ *Printer, dst, b []byte) []byte {
	return double.append(dst, math.Float64frombits(le.Uint64(b)))
}

func (f *floatFormat) append(dst []byte, v float64) []byte {
	magnitude := math.Abs(v)
	switch {
	case v == 0, magnitude >= f.plainFrom && magnitude < f.plainBelow:
		return strconv.AppendFloat(dst, v, 'f', -1, f.bits)
	case math.IsNaN(v):
		return append(dst, "NaN"...)
	case v < 0:
		dst = append(dst, '-')
	}
	if math.IsInf(v, 0) {
		return append(dst, "Infinity"...)
	}
	return f.appendScientific(dst, magnitude)
}

// appendScientific appends the fewest digits that lie strictly nearer to v than to its neighbours.
// Go also accepts digits exactly halfway, if they round to v; then longer ones must be tried.
func (f *floatFormat) appendScientific(dst []byte, v float64) []byte {
	out := strconv.AppendFloat(dst, v, 'e', -1, f.bits)
	if !f.isHalfway(out[len(dst):], v) {
		return out
	}
	// A precision of len("d.ddd")-2 repeats the present number of digits.
	for precision := max(bytes.IndexByte(out[len(dst):], 'e')-2, 0); ; precision++ {
		out = strconv.AppendFloat(out[:len(dst)], v, 'e', precision, f.bits)
		text := out[len(dst):]
		if back, err := strconv.ParseFloat(string(text), f.bits); err == nil && back == v && !f.isHalfway(text, v) {
			return out
		}
	}
}

// isHalfway reports whether text, as in 1.25e+20, is exactly between v and a neighbour of v.
func (f *floatFormat) isHalfway(text []byte, v float64) bool {
	// With v = mantissa * 2^twos, the halfway points are (2*mantissa ± 1) * 2^(twos-1).
	// Unless those are integers they have more digits than v itself, and are never chosen.
	fraction, twos := math.Frexp(v)
	if twos -= f.mantissaBits; twos < 1 {
		return false
	}
	mantissa := uint64(math.Ldexp(fraction, f.mantissaBits))

	significand, exponent, _ := bytes.Cut(text, []byte("e+"))
	digits, tens := uint64(0), 0
	for _, c := range exponent {
		tens = 10*tens + int(c-'0')
	}
	for _, c := range significand {
		if c != '.' {
			digits = 10*digits + uint64(c-'0')
		}
	}
	tens -= max(len(significand)-2, 0)
	for ; tens < 0 && digits%10 == 0; tens++ {
		digits /= 10
	}
	zeros := bits.TrailingZeros64(digits)
	if tens < 0 || zeros+tens != twos-1 {
		return false
	}
	odd := digits >> zeros
	for ; tens > 0 && odd <= 2*mantissa; tens-- {
		odd *= 5
	}
	return tens == 0 && (odd == 2*mantissa+1 || odd == 2*mantissa-1)
}
