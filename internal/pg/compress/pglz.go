package compress

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// A pglz stream is a series of groups: a control byte, then one item for each of its bits, lowest
// first. A clear bit is a literal byte. A set bit repeats earlier output:
//
//	oooollll oooooooo [eeeeeeee]    distance o; length l+3, plus e when l is 15
const (
	shortestMatch = 3
	extendedMatch = 18
)

var errMatch = errors.New("a match is cut short or points outside the output")

func expandPGLZ(dst, src []byte) error {
	in, out := expandMostPGLZ(dst, src)
	// The bit above the control byte's own marks the end of the group.
	control := uint(1)
	for in < len(src) && out < len(dst) {
		if control == 1 {
			control = uint(src[in]) | 1<<8
			in++
			continue
		}
		if control&1 == 0 {
			run := bits.TrailingZeros(control)
			if in+8 <= len(src) && out+8 <= len(dst) {
				binary.LittleEndian.PutUint64(dst[out:out+8], binary.LittleEndian.Uint64(src[in:in+8]))
			} else {
				run = 1
				dst[out] = src[in]
			}
			in, out, control = in+run, out+run, control>>(run&15)
			continue
		}
		control >>= 1
		if in+2 > len(src) {
			return errMatch
		}
		length := int(src[in]&15) + shortestMatch
		distance := int(src[in]&0xf0)<<4 | int(src[in+1])
		in += 2
		if length == extendedMatch {
			if in == len(src) {
				return errMatch
			}
			length += int(src[in])
			in++
		}
		if distance == 0 || distance > out || length > len(dst)-out {
			return errMatch
		}
		from, end := out-distance, out+length
		if length <= 16 && length <= distance && out+16 <= len(dst) {
			*(*[16]byte)(dst[out:]) = [16]byte(dst[from:])
			out = end
			continue
		}
		repeat(dst[from:end], distance)
		out = end
	}
	if in != len(src) || out != len(dst) {
		return errSize
	}
	return nil
}

const (
	// stride is how much is copied at once, which may be more than an item has.
	stride = 16
	// No group takes more input or gives more output than this, with what its last copy oversteps.
	groupInput  = 1 + 8*3 + stride
	groupOutput = 8*(extendedMatch+255) + stride
)

// expandMostPGLZ expands the groups that are far from both ends, where no item can be cut short. It returns how far
// it has come, and leaves a group with a fault to its caller.
func expandMostPGLZ(dst, src []byte) (in, out int) {
	for in+groupInput <= len(src) && out+groupOutput <= len(dst) {
		group := (*[groupInput]byte)(src[in : in+groupInput])
		if group[0] == 0 { // eight literals
			*(*[8]byte)(dst[out : out+8]) = [8]byte(group[1:])
			in, out = in+1+8, out+8
			continue
		}
		control, at, end := uint(group[0])|1<<8, 1, out
		for {
			// There may be no literals, but copying costs less than asking.
			literals := bits.TrailingZeros(control) & 15
			*(*[8]byte)(dst[end : end+8]) = [8]byte(group[at&31:])
			at, end, control = at+literals, end+literals, control>>literals>>1
			if control == 0 {
				break
			}
			match := int(binary.LittleEndian.Uint32(group[at&31:]))
			length, distance := match&15+shortestMatch, match&0xf0<<4|match>>8&0xff
			if at += 2; length == extendedMatch {
				at, length = at+1, length+match>>16&0xff
			}
			switch {
			case distance == 0 || distance > end:
				return in, out
			case distance >= stride:
				for to := end; to < end+length; to += stride {
					*(*[stride]byte)(dst[to : to+stride]) = [stride]byte(dst[to-distance : to-distance+stride])
				}
			default:
				repeat(dst[end-distance:end+length], distance)
			}
			end += length
		}
		in, out = in+at, end
	}
	return in, out
}

// repeat fills text with its first bytes. It is periodic, so each copy may double the last.
func repeat(text []byte, period int) {
	for filled := period; filled < len(text); {
		filled += copy(text[filled:], text[:filled])
	}
}
