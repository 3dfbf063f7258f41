#include "go_asm.h"
#include "textflag.h"

// func soundPrefixSSE42(input []byte, beforeZeros *[8]uint32) int
TEXT ·soundPrefixSSE42(SB), NOSPLIT, $0-40
	MOVQ input_base+0(FP), SI // the record
	MOVQ input_len+8(FP), DX  // what is left of the input
	MOVQ beforeZeros+24(FP), R8

record:
	CMPQ DX, $const_recordHeader
	JLT  done
	MOVL (SI), BX // its size
	LEAQ -const_recordHeader(BX), AX
	CMPQ AX, $(const_shortRecord-const_recordHeader)
	JCC  done
	LEAQ 7(BX), R9 // with its padding
	ANDQ $-8, R9
	CMPQ R9, DX
	JGT  done

	// The first word has the body's odd bytes, after 8 - odd zeros. If there are none, it is the body's first whole word.
	MOVQ    R9, CX
	SUBQ    BX, CX
	MOVL    (R8)(CX*4), AX
	LEAQ    (SI)(BX*1), R10 // the body's end
	LEAQ    const_recordHeader(SI), DI
	CMPQ    DI, R10
	JEQ     header
	MOVQ    (DI), R11
	SUBQ    CX, DI
	SHLQ    $3, CX
	SHLQ    CX, R11
	CRC32Q  R11, AX
	ADDQ    $8, DI
	SUBQ    R10, DI // counts up to zero
	JEQ     header

word:
	CRC32Q (R10)(DI*1), AX
	ADDQ   $8, DI
	JNE    word

header:
	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	CRC32L 16(SI), AX
	NOTL   AX
	CMPL   AX, const_checksumAt(SI)
	JNE    done
	ADDQ   R9, SI
	SUBQ   R9, DX
	JMP    record

done:
	SUBQ input_base+0(FP), SI
	MOVQ SI, ret+32(FP)
	RET
