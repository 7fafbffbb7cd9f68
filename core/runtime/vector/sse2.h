/* The x86-64 baseline: SSE2, with what later sets have in one instruction made from several. */
#ifndef KILN_CORE_RUNTIME_VECTOR_SSE2_H
#define KILN_CORE_RUNTIME_VECTOR_SSE2_H

#include "core/runtime/vector/lane_masks.h"
#include "core/runtime/vector/short_memory.h"
#include "core/runtime/vector/x86.h"

#define HAS_FMA 0
#define fma_f32(a, b, c) ((a) * (b) + (c))
#define fma_rf64(a, b, c) ((a) * (b) + (c))

#define any_lane(mask) (__builtin_ia32_movmskps((vf32)(mask)) != 0)

#define DEFINE_CHOICE(type, name, relation)                                                        \
    INLINE type name(type a, type b) {                                                             \
        return (type)select_32(a relation b, (vu32)a, (vu32)b);                                    \
    }
DEFINE_CHOICE(vi32, minimum_i32, <)
DEFINE_CHOICE(vi32, maximum_i32, >)
DEFINE_CHOICE(vu32, minimum_u32, <)
DEFINE_CHOICE(vu32, maximum_u32, >)

/* Adding `whole`, from which on all values are integers, rounds away the fraction. */
#define DEFINE_ROUNDING(name, type, bits, whole)                                                   \
    INLINE type with_sign_of_##name(type size, type x) {                                           \
        return (type)((bits)size | ((bits)x & (bits)(-(type){0})));                                \
    }                                                                                              \
    INLINE type round_##name(type x) {                                                             \
        type size = (type)((bits)x << 1 >> 1);                                                     \
        type shift = (type)((bits)(size < (whole)) & (bits)((whole) + (type){0}));                 \
        return with_sign_of_##name(size + shift - shift, x);                                       \
    }                                                                                              \
    INLINE type floor_##name(type x) {                                                             \
        type nearest = round_##name(x);                                                            \
        return nearest - (type)((bits)(nearest > x) & (bits)(1 + (type){0}));                      \
    }                                                                                              \
    INLINE type ceil_##name(type x) {                                                              \
        return -floor_##name(-x);                                                                  \
    }                                                                                              \
    INLINE type trunc_##name(type x) {                                                             \
        return with_sign_of_##name(floor_##name((type)((bits)x << 1 >> 1)), x);                    \
    }
DEFINE_ROUNDING(f32, vf32, vu32, 0x1p23F)
DEFINE_ROUNDING(rf64, rf64, ru64, 0x1p52)

BINARY_INSTRUCTION(vu32, interleave_8, "punpcklbw", a, b)
BINARY_INSTRUCTION(vu32, interleave_16, "punpcklwd", a, b)
BINARY_INSTRUCTION(vi32, saturate_to_16, "packssdw", a, b)
BINARY_INSTRUCTION(vi32, saturate_to_8, "packuswb", a, b)

/* Elements arrive at the top of their lanes, so that a shift extends them either way. */
#define load_high_8(p, n) interleave_16((vu32){0}, interleave_8((vu32){0}, (vu32)read_bytes(p, n)))
#define load_high_16(p, n) interleave_16((vu32){0}, (vu32)read_bytes(p, 2 * (n)))
#define load_u8(p, n) ((vi32)(load_high_8(p, n) >> 24))
#define load_i8(p, n) ((vi32)load_high_8(p, n) >> 24)
#define load_u16(p, n) ((vi32)interleave_16((vu32)read_bytes(p, 2 * (n)), (vu32){0}))
#define load_i16(p, n) ((vi32)load_high_16(p, n) >> 16)

#define store_8(p, v, n)                                                                           \
    write_bytes(p, saturate_to_8(saturate_to_16((vi32)(v)&0xFF, (vi32){0}), (vi32){0}), n)
#define store_high_16(p, v, n) write_bytes(p, saturate_to_16((vi32)(v) >> 16, (vi32){0}), 2 * (n))
#define store_16(p, v, n) store_high_16(p, (vu32)(v) << 16, n)

INLINE vf32 from_bits_f16(vu32 bits) {
    vi32 size = (vi32)bits & 0x7FFF;
    vu32 normal = (vu32)(size << 13) + ((127 - 15) << 23);
    vf32 denormal = __builtin_convertvector(size, vf32) * 0x1p-24F;
    vu32 special = (vu32)(size >= 0x7C00) & 0x7F800000;
    return (vf32)(select_32(size < 0x400, (vu32)denormal, normal) | special | (bits >> 15 << 31));
}

INLINE vu32 bits_f16(vf32 v) {
    vi32 size = (vi32)v & 0x7FFFFFFF;
    vi32 normal = (size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    /* The last place of 0.5 is that of an f16 denormal, so the sum rounds to it. */
    vu32 denormal = (vu32)((vf32)size + 0.5F) & 0xFFFF;
    vu32 finite = select_32((vf32)size < 0x1p-14F, denormal, (vu32)normal);
    vi32 special = 0x7C00 | ((size > 0x7F800000) & (0x200 | (size >> 13 & 0x3FF)));
    return select_32((vf32)size < 0x1p16F, finite, (vu32)special) | ((vu32)v >> 31 << 15);
}

#define load_f16(p, n) from_bits_f16((vu32)load_u16(p, n))
#define store_f16(p, v, n) store_16(p, bits_f16(v), n)
#define narrow_f16(v) from_bits_f16(bits_f16(v))

#endif
