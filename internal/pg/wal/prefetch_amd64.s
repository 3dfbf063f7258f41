#include "go_asm.h"
#include "textflag.h"

// func prefetch(frames []Frame)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVQ frames_base+0(FP), SI
	MOVQ frames_len+8(FP), CX
	JMP  more

frame:
	MOVQ       Frame_body(SI), DI
	PREFETCHT0 (DI)
	PREFETCHT0 64(DI)
	PREFETCHT0 128(DI)
	PREFETCHT0 (32*Frame__size)(SI) // a prefetch past the end does no harm
	ADDQ       $Frame__size, SI

more:
	DECQ CX
	JGE  frame
	RET
