/* Arithmetic on the 8-bit and 16-bit integers that fill the lanes of a vu32. A comparison gives
 * all ones or all zeros. A shift's count is a constant, in every lane, below the width. */
#ifndef KILN_CORE_RUNTIME_PACKED_H
#define KILN_CORE_RUNTIME_PACKED_H

#include "core/runtime/vector/types.h"

#define DEFINE_PACKED_OP(D, name, formula)                                                         \
    INLINE vu32 packed_##D##_##name##_u32(vu32 left, vu32 right) {                                 \
        packed_##D a = (packed_##D)left;                                                           \
        packed_##D b = (packed_##D)right;                                                          \
        return (vu32)(formula);                                                                    \
    }

/* Every lane gets the result. */
#define DEFINE_PACKED_REDUCTION(D, name)                                                           \
    INLINE vu32 reduce_packed_##D##_##name##_u32(vu32 words) {                                     \
        vu32 result = words;                                                                       \
        for (int lane = 0; lane < LANES; lane++)                                                   \
            result = packed_##D##_##name##_u32(result, (vu32){0} + words[lane]);                   \
        return result;                                                                             \
    }

#define DEFINE_PACKED(D)                                                                           \
    typedef VECTOR_OF(element_##D, 4 * LANES / sizeof(element_##D)) packed_##D;                    \
    DEFINE_PACKED_OP(D, add, a + b)                                                                \
    DEFINE_PACKED_OP(D, sub, a - b)                                                                \
    DEFINE_PACKED_OP(D, mul, (a) * (b))                                                            \
    DEFINE_PACKED_OP(D, eq, a == b)                                                                \
    DEFINE_PACKED_OP(D, lt, a < b)                                                                 \
    DEFINE_PACKED_OP(D, minimum, b ^ ((a ^ b) & (packed_##D)(a < b)))                              \
    DEFINE_PACKED_OP(D, maximum, a ^ ((a ^ b) & (packed_##D)(a < b)))                              \
    DEFINE_PACKED_OP(D, bitwise_left_shift, a << b[0])                                             \
    DEFINE_PACKED_OP(D, bitwise_right_shift, a >> b[0])                                            \
    DEFINE_PACKED_REDUCTION(D, minimum)                                                            \
    DEFINE_PACKED_REDUCTION(D, maximum)

DEFINE_PACKED(u8)
DEFINE_PACKED(i8)
DEFINE_PACKED(u16)
DEFINE_PACKED(i16)

#endif
