/* Arithmetic, comparisons, casts and reductions of masks and 32-bit lanes. */
#ifndef KILN_CORE_RUNTIME_VECTOR_LANES_32_H
#define KILN_CORE_RUNTIME_VECTOR_LANES_32_H

#include "core/runtime/vector/target.h"

/* Subtracting zero changes no value, not even -0. */
#define splat_f32(x) ((float)(x) - (vf32){0})
#define splat_i32(x) ((int32_t)(x) - (vi32){0})
#define splat_u32(x) ((uint32_t)(x) - (vu32){0})
#define splat_bool(x) first_lanes((x) ? LANES : 0)

#define lane_i32(v, i) ((v)[i])
#define lane_u32(v, i) ((v)[i])

#define ramp_i32(start, step) ((vi32)((vu32)LANE_NUMBERS * (uint32_t)(step) + (uint32_t)(start)))

#define eq_f32(a, b) COMPARE(f32, EQ, a, b)
#define ne_f32(a, b) COMPARE(f32, NE, a, b)
#define lt_f32(a, b) COMPARE(f32, LT, a, b)
#define le_f32(a, b) COMPARE(f32, LE, a, b)
#define gt_f32(a, b) COMPARE(f32, LT, b, a)
#define ge_f32(a, b) COMPARE(f32, LE, b, a)

#define eq_i32(a, b) COMPARE(i32, EQ, a, b)
#define ne_i32(a, b) COMPARE(i32, NE, a, b)
#define lt_i32(a, b) COMPARE(i32, LT, a, b)
#define le_i32(a, b) COMPARE(i32, LE, a, b)
#define gt_i32(a, b) COMPARE(i32, LT, b, a)
#define ge_i32(a, b) COMPARE(i32, LE, b, a)

#define eq_u32(a, b) COMPARE(u32, EQ, a, b)
#define ne_u32(a, b) COMPARE(u32, NE, a, b)
#define lt_u32(a, b) COMPARE(u32, LT, a, b)
#define le_u32(a, b) COMPARE(u32, LE, a, b)
#define gt_u32(a, b) COMPARE(u32, LT, b, a)
#define ge_u32(a, b) COMPARE(u32, LE, b, a)

/* Tests of start + (first_lane + lane) * step. While the product is below 2^30, a start beyond that
 * decides every lane just as 2^30 does. Unrolled copies differ in `first_lane`, and share the rest.
 */
INLINE vi32 ramp_near_zero(int64_t start, int64_t step) {
    const int64_t far = 1 << 30;
    return ramp_i32(start < -far ? -far : start > far ? far : start, step);
}
#define RAMP_LIMIT(step, first_lane) splat_i32(-(step) * (first_lane))
#define ramp_lt(start, step, first_lane)                                                           \
    lt_i32(ramp_near_zero(start, step), RAMP_LIMIT(step, first_lane))
#define ramp_eq(start, step, first_lane)                                                           \
    eq_i32(ramp_near_zero(start, step), RAMP_LIMIT(step, first_lane))

#define where_f32(mask, a, b) ((vf32)select_32(mask, (vu32)(a), (vu32)(b)))
#define where_i32(mask, a, b) ((vi32)select_32(mask, (vu32)(a), (vu32)(b)))
#define where_u32(mask, a, b) select_32(mask, a, b)

#define keep_f32(mask, v) ((vf32)keep_32(mask, (vu32)(v)))
#define drop_f32(mask, v) keep_f32(bitwise_not_bool(mask), v)

INLINE vbool where_bool(vbool mask, vbool a, vbool b) {
    return (mask & a) | (~mask & b);
}

#define bitwise_and_bool(a, b) ((vbool)((a) & (b)))
#define bitwise_or_bool(a, b) ((vbool)((a) | (b)))
#define bitwise_xor_bool(a, b) ((vbool)((a) ^ (b)))
#define bitwise_not_bool(a) ((vbool)(~(a)))
#define eq_bool(a, b) ((vbool)(~((a) ^ (b))))
#define ne_bool(a, b) ((vbool)((a) ^ (b)))
#define lt_bool(a, b) ((vbool)(~(a) & (b)))
#define le_bool(a, b) ((vbool)(~(a) | (b)))
#define gt_bool(a, b) lt_bool(b, a)
#define ge_bool(a, b) le_bool(b, a)

#define add_f32(a, b) ((a) + (b))
#define sub_f32(a, b) ((a) - (b))
#define mul_f32(a, b) ((a) * (b))
#define div_f32(a, b) ((a) / (b))
#define neg_f32(a) (-(a))
#define abs_f32(a) ((vf32)((vu32)(a)&0x7FFFFFFF))
#define rsqrt_f32(a) (1.0F / sqrt_f32(a))
#define sign_bit_f32(a) ((vu32)(a)&0x80000000)
#define copysign_f32(a, b) ((vf32)((vu32)abs_f32(a) | sign_bit_f32(b)))

/* All ones in each NaN lane, on every target. */
#define NAN_LANES(v) ((v) != (v))

/* `larger` keeps a NaN in a, and a lane of all ones is a NaN too. A constant b needs no test. */
INLINE vf32 maximum_f32(vf32 a, vf32 b) {
    return (vf32)((vi32)larger_f32(a, b) | NAN_LANES(b));
}

INLINE vf32 minimum_f32(vf32 a, vf32 b) {
    return (vf32)((vi32)smaller_f32(a, b) | NAN_LANES(b));
}

#define add_i32(a, b) ((a) + (b))
#define sub_i32(a, b) ((a) - (b))
#define mul_i32(a, b) ((a) * (b))
#define neg_i32(a) (-(a))
#define bitwise_and_i32(a, b) ((a) & (b))
#define bitwise_or_i32(a, b) ((a) | (b))
#define bitwise_xor_i32(a, b) ((a) ^ (b))
#define bitwise_not_i32(a) (~(a))

#define add_u32(a, b) ((a) + (b))
#define sub_u32(a, b) ((a) - (b))
#define mul_u32(a, b) ((a) * (b))
#define neg_u32(a) (-(a))
#define bitwise_and_u32(a, b) ((a) & (b))
#define bitwise_or_u32(a, b) ((a) | (b))
#define bitwise_xor_u32(a, b) ((a) ^ (b))
#define bitwise_not_u32(a) (~(a))

INLINE vi32 abs_i32(vi32 a) {
    return maximum_i32(a, -a);
}

/* A count that is negative or past the width shifts everything out. These are plain operators so
 * that a constant count leaves one instruction. */
INLINE vu32 bitwise_left_shift_u32(vu32 a, vu32 b) {
    return (a << (b & 31)) & (vu32)(b < 32);
}

INLINE vu32 bitwise_right_shift_u32(vu32 a, vu32 b) {
    return (a >> (b & 31)) & (vu32)(b < 32);
}

INLINE vi32 bitwise_right_shift_i32(vi32 a, vi32 b) {
    return a >> ((b | ((vu32)b > 31)) & 31);
}

#define bitwise_left_shift_i32(a, b) ((vi32)bitwise_left_shift_u32((vu32)(a), (vu32)(b)))

#define cast_f32_f32(v) (v)
#define cast_i32_i32(v) (v)
#define cast_u32_u32(v) (v)
#define cast_f32_i32(v) __builtin_convertvector(v, vi32)
#define cast_f32_u32(v) __builtin_convertvector(v, vu32)
#define cast_i32_f32(v) __builtin_convertvector(v, vf32)
#define cast_u32_f32(v) __builtin_convertvector(v, vf32)
#define cast_i32_u32(v) ((vu32)(v))
#define cast_u32_i32(v) ((vi32)(v))
#define cast_f32_bool(v) ne_f32(v, splat_f32(0))
#define cast_i32_bool(v) ne_i32(v, splat_i32(0))
#define cast_u32_bool(v) ne_u32(v, splat_u32(0))
#define cast_bool_f32(v) ((vf32)keep_32(v, (vu32)splat_f32(1)))
#define cast_bool_i32(v) ((vi32)keep_32(v, splat_u32(1)))
#define cast_bool_u32(v) keep_32(v, splat_u32(1))

/* The top 16 bits of each lane are v rounded to bf16. */
INLINE vu32 round_to_bf16(vf32 v) {
    vu32 bits = (vu32)v;
    return (bits + 0x7FFF + (bits >> 16 & 1)) | (vu32)NAN_LANES(v);
}

#define narrow_u8(v) ((v)&0xFF)
#define narrow_u16(v) ((v)&0xFFFF)
#define narrow_i8(v) ((vi32)((vu32)(v) << 24) >> 24)
#define narrow_i16(v) ((vi32)((vu32)(v) << 16) >> 16)
#define narrow_bf16(v) ((vf32)(round_to_bf16(v) & 0xFFFF0000))

/* Unlike a store, this keeps the payload of a NaN that is already a bf16. */
INLINE vu32 bits_bf16(vf32 v) {
    vu32 bits = (vu32)v;
    return where_u32(cast_u32_bool(bits << 16), round_to_bf16(v), bits) >> 16;
}

#define bits_u8(v) ((vu32)(v)&0xFF)
#define bits_i8(v) ((vu32)(v)&0xFF)
#define bits_u16(v) ((vu32)(v)&0xFFFF)
#define bits_i16(v) ((vu32)(v)&0xFFFF)
#define bits_u32(v) (v)
#define bits_i32(v) ((vu32)(v))
#define bits_f32(v) ((vu32)(v))
#define from_bits_u8(v) ((vi32)(v))
#define from_bits_i8(v) narrow_i8(v)
#define from_bits_u16(v) ((vi32)(v))
#define from_bits_i16(v) narrow_i16(v)
#define from_bits_u32(v) (v)
#define from_bits_i32(v) ((vi32)(v))
#define from_bits_bf16(v) ((vf32)((v) << 16))
#define from_bits_f32(v) ((vf32)(v))

/* Combines each lane of the variable v with those `distance` and more 32-bit lanes away. */
#define FOLD_AT(type, combine, v, distance)                                                        \
    ((v) = combine(v, (type)SHUFFLE((vu32)(v), (vu32)(v), LANE_XOR, distance)))
#if LANES == 4
#define FOLD_PAIRS(type, combine, v) FOLD_AT(type, combine, v, 2)
#elif LANES == 8
#define FOLD_PAIRS(type, combine, v) (FOLD_AT(type, combine, v, 4), FOLD_AT(type, combine, v, 2))
#else
#define FOLD_PAIRS(type, combine, v)                                                               \
    (FOLD_AT(type, combine, v, 8), FOLD_AT(type, combine, v, 4), FOLD_AT(type, combine, v, 2))
#endif

/* Lanes may differ in a zero's sign or in which NaN they met, so all take the first. */
#define REDUCE(T, op, lanes)                                                                       \
    ({                                                                                             \
        v##T folded_##op = (lanes);                                                                \
        FOLD_PAIRS(v##T, op##_##T, folded_##op);                                                   \
        FOLD_AT(v##T, op##_##T, folded_##op, 1);                                                   \
        splat_##T(folded_##op[0]);                                                                 \
    })

#define reduce_add_f32(v) REDUCE(f32, add, v)
#define reduce_mul_f32(v) REDUCE(f32, mul, v)
#define reduce_minimum_f32(v) REDUCE(f32, minimum, v)
#define reduce_maximum_f32(v) REDUCE(f32, maximum, v)
#define reduce_add_i32(v) REDUCE(i32, add, v)
#define reduce_mul_i32(v) REDUCE(i32, mul, v)
#define reduce_minimum_i32(v) REDUCE(i32, minimum, v)
#define reduce_maximum_i32(v) REDUCE(i32, maximum, v)
#define reduce_add_u32(v) REDUCE(u32, add, v)
#define reduce_mul_u32(v) REDUCE(u32, mul, v)
#define reduce_minimum_u32(v) REDUCE(u32, minimum, v)
#define reduce_maximum_u32(v) REDUCE(u32, maximum, v)
#define reduce_bitwise_and_u32(v) REDUCE(u32, bitwise_and, v)
#define reduce_bitwise_or_u32(v) REDUCE(u32, bitwise_or, v)
#define reduce_larger_f32(v) REDUCE(f32, larger, v)
#define reduce_bitwise_or_bool(v) splat_bool(any_lane(v))
#define reduce_bitwise_and_bool(v) splat_bool(!any_lane(bitwise_not_bool(v)))

#endif
