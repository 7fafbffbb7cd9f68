/* Loads and stores of the dtypes that live in 32-bit lanes. Pointers may be unaligned. */
#ifndef KILN_CORE_RUNTIME_VECTOR_MEMORY_H
#define KILN_CORE_RUNTIME_VECTOR_MEMORY_H

#include "core/runtime/vector/lanes_32.h"

#define load_u32(p, n) (IS_FULL(n) ? (vu32)(*(const unaligned_register *)(p)) : load_part_32(p, n))
#define load_i32(p, n) ((vi32)load_u32(p, n))
#define load_f32(p, n) ((vf32)load_u32(p, n))
#define load_bf16(p, n) ((vf32)load_high_16(p, n))
#define load_bool(p, n) gt_i32(load_u8(p, n), splat_i32(0))

#define store_u32(p, v, n)                                                                         \
    (IS_FULL(n) ? (void)(*(unaligned_register *)(p) = (v)) : store_part_32(p, v, n))
#define store_i32(p, v, n) store_u32(p, (vu32)(v), n)
#define store_f32(p, v, n) store_u32(p, (vu32)(v), n)
#define store_bf16(p, v, n) store_high_16(p, round_to_bf16(v), n)
#define store_u16(p, v, n) store_16(p, v, n)
#define store_i16(p, v, n) store_16(p, v, n)
#define store_u8(p, v, n) store_8(p, v, n)
#define store_i8(p, v, n) store_8(p, v, n)
#define store_bool(p, v, n) store_8(p, cast_bool_u32(v), n)

#define store_bf16_in_turn(p, a, b) (store_bf16(p, a, LANES), store_bf16((p) + LANES, b, LANES))
#ifndef store_two_bf16
#define store_two_bf16 store_bf16_in_turn
#endif

#define STRIDED_ELEMENT(i, unused) p[(i)*stride]
#define STORE_STRIDED_ELEMENT(i, unused) (void)(p[(i)*stride] = v[i])

/* Full registers are moved lane by lane in line; tails share one small loop. */
#define DEFINE_STRIDED(width)                                                                      \
    INLINE vu32 load_full_strided_##width(const unaligned_##width *p, int64_t stride) {            \
        return (vu32){EACH_LANE(STRIDED_ELEMENT, 0)};                                              \
    }                                                                                              \
    OUT_OF_LINE vu32 load_part_strided_##width(const unaligned_##width *p, int64_t stride,         \
                                               int n) {                                            \
        vu32 v = {0};                                                                              \
        for (int i = 0; i < n; i++)                                                                \
            v = where_u32(eq_i32(LANE_NUMBERS, splat_i32(i)), splat_u32(p[i * stride]), v);        \
        return v;                                                                                  \
    }                                                                                              \
    INLINE void store_full_strided_##width(unaligned_##width *p, int64_t stride, vu32 v) {         \
        EACH_LANE(STORE_STRIDED_ELEMENT, 0);                                                       \
    }                                                                                              \
    OUT_OF_LINE void store_part_strided_##width(unaligned_##width *p, int64_t stride, vu32 v,      \
                                                int n) {                                           \
        for (int i = 0; i < n; i++)                                                                \
            p[i * stride] = v[i];                                                                  \
    }
DEFINE_STRIDED(8)
DEFINE_STRIDED(16)
DEFINE_STRIDED(32)

#define SPLAT_BITS(width, p) splat_u32(*(const unaligned_##width *)(p))
#define LOAD_STRIDED(width, p, stride, n)                                                          \
    (IS_FULL(n) ? load_full_strided_##width((const void *)(p), stride)                             \
                : load_part_strided_##width((const void *)(p), stride, n))
#define STORE_STRIDED(width, p, stride, v, n)                                                      \
    (IS_FULL(n) ? store_full_strided_##width((void *)(p), stride, v)                               \
                : store_part_strided_##width((void *)(p), stride, v, n))

#define broadcast_bool(p) cast_u32_bool(SPLAT_BITS(8, p))
#define broadcast_u8(p) from_bits_u8(SPLAT_BITS(8, p))
#define broadcast_i8(p) from_bits_i8(SPLAT_BITS(8, p))
#define broadcast_u16(p) from_bits_u16(SPLAT_BITS(16, p))
#define broadcast_i16(p) from_bits_i16(SPLAT_BITS(16, p))
#define broadcast_f16(p) from_bits_f16(SPLAT_BITS(16, p))
#define broadcast_bf16(p) from_bits_bf16(SPLAT_BITS(16, p))
#define broadcast_u32(p) from_bits_u32(SPLAT_BITS(32, p))
#define broadcast_i32(p) from_bits_i32(SPLAT_BITS(32, p))
#define broadcast_f32(p) from_bits_f32(SPLAT_BITS(32, p))

#define load_strided_bool(p, stride, n) cast_u32_bool(LOAD_STRIDED(8, p, stride, n))
#define load_strided_u8(p, stride, n) from_bits_u8(LOAD_STRIDED(8, p, stride, n))
#define load_strided_i8(p, stride, n) from_bits_i8(LOAD_STRIDED(8, p, stride, n))
#define load_strided_u16(p, stride, n) from_bits_u16(LOAD_STRIDED(16, p, stride, n))
#define load_strided_i16(p, stride, n) from_bits_i16(LOAD_STRIDED(16, p, stride, n))
#define load_strided_f16(p, stride, n) from_bits_f16(LOAD_STRIDED(16, p, stride, n))
#define load_strided_bf16(p, stride, n) from_bits_bf16(LOAD_STRIDED(16, p, stride, n))
#define load_strided_u32(p, stride, n) from_bits_u32(LOAD_STRIDED(32, p, stride, n))
#define load_strided_i32(p, stride, n) from_bits_i32(LOAD_STRIDED(32, p, stride, n))
#define load_strided_f32(p, stride, n) from_bits_f32(LOAD_STRIDED(32, p, stride, n))

#define store_strided_bool(p, stride, v, n) STORE_STRIDED(8, p, stride, cast_bool_u32(v), n)
#define store_strided_u8(p, stride, v, n) STORE_STRIDED(8, p, stride, (vu32)(v), n)
#define store_strided_i8(p, stride, v, n) STORE_STRIDED(8, p, stride, (vu32)(v), n)
#define store_strided_u16(p, stride, v, n) STORE_STRIDED(16, p, stride, (vu32)(v), n)
#define store_strided_i16(p, stride, v, n) STORE_STRIDED(16, p, stride, (vu32)(v), n)
#define store_strided_f16(p, stride, v, n) STORE_STRIDED(16, p, stride, bits_f16(v), n)
#define store_strided_bf16(p, stride, v, n) STORE_STRIDED(16, p, stride, round_to_bf16(v) >> 16, n)
#define store_strided_u32(p, stride, v, n) STORE_STRIDED(32, p, stride, (vu32)(v), n)
#define store_strided_i32(p, stride, v, n) STORE_STRIDED(32, p, stride, (vu32)(v), n)
#define store_strided_f32(p, stride, v, n) STORE_STRIDED(32, p, stride, (vu32)(v), n)

#endif
