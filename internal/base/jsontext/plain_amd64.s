#include "textflag.h"

DATA bytes<>+0(SB)/8, $0x2222222222222222 // quotes
DATA bytes<>+8(SB)/8, $0x2222222222222222
DATA bytes<>+16(SB)/8, $0x5c5c5c5c5c5c5c5c // backslashes
DATA bytes<>+24(SB)/8, $0x5c5c5c5c5c5c5c5c
DATA bytes<>+32(SB)/8, $0x2020202020202020 // spaces
DATA bytes<>+40(SB)/8, $0x2020202020202020
GLOBL bytes<>(SB), RODATA|NOPTR, $48

// STEP copies the 16 bytes at offset, and clears the zero flag if one of them is not plain.
// As signed numbers, both the control characters and the bytes beyond ASCII are less than a space.
#define STEP(offset) \
	MOVOU    (SI)(offset*1), X0 \
	MOVOU    X0, (DI)(offset*1) \
	MOVO     X6, X1             \
	PCMPGTB  X0, X1             \
	MOVO     X4, X2             \
	PCMPEQB  X0, X2             \
	PCMPEQB  X5, X0             \
	POR      X1, X0             \
	POR      X2, X0             \
	PMOVMSKB X0, BX             \
	TESTL    BX, BX

// func copyIfPlain(dst, s []byte) bool
TEXT ·copyIfPlain(SB), NOSPLIT, $0-49
	MOVQ  dst_base+0(FP), DI
	MOVQ  s_base+24(FP), SI
	MOVQ  s_len+32(FP), CX
	MOVOU bytes<>+0(SB), X4
	MOVOU bytes<>+16(SB), X5
	MOVOU bytes<>+32(SB), X6
	SUBQ  $16, CX // where the last step begins, which may overlap the one before
	XORL  AX, AX

next:
	STEP(AX)
	JNE  done
	ADDQ $16, AX
	CMPQ AX, CX
	JLT  next
	STEP(CX)

done:
	SETEQ ret+48(FP)
	RET
