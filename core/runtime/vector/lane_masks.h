/* Masks for targets without mask registers: a true lane is all ones. */
#ifndef KILN_CORE_RUNTIME_VECTOR_LANE_MASKS_H
#define KILN_CORE_RUNTIME_VECTOR_LANE_MASKS_H

#include "core/runtime/vector/types.h"

typedef vi32 vbool;
typedef ri64 rbool;

#define OPERATOR_EQ ==
#define OPERATOR_NE !=
#define OPERATOR_LT <
#define OPERATOR_LE <=
#define MASK_OF_f32 vbool
#define MASK_OF_i32 vbool
#define MASK_OF_u32 vbool
#define MASK_OF_rf64 rbool
#define MASK_OF_ri64 rbool
#define MASK_OF_ru64 rbool
#define COMPARE(type, relation, a, b) ((MASK_OF_##type)((a)OPERATOR_##relation(b)))

#define first_lanes(n) ((vbool)(LANE_NUMBERS < (int32_t)(n)))
#define keep_32(mask, v) ((vu32)(mask) & (v))

#define EACH_LANE_TWICE(i, first) ((i) / 2 + (first))
#define join_masks(low, high) ((vbool)low_words((vu32)(low), (vu32)(high)))
#define low_mask(mask) ((rbool)SHUFFLE(mask, mask, EACH_LANE_TWICE, 0))
#define high_mask(mask) ((rbool)SHUFFLE(mask, mask, EACH_LANE_TWICE, LANES / 2))

#if LANES == 4
INLINE vu32 select_32(vbool mask, vu32 a, vu32 b) {
    return (a & (vu32)mask) | (b & ~(vu32)mask);
}
#define select_64(mask, a, b) ((ru64)select_32((vbool)(mask), (vu32)(a), (vu32)(b)))
#endif

#endif
