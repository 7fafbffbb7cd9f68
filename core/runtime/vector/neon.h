/* The AArch64 NEON target. Instructions are spelt in assembly, since gcc and clang share no
 * builtins for them, and <arm_neon.h> is slow to parse. */
#ifndef KILN_CORE_RUNTIME_VECTOR_NEON_H
#define KILN_CORE_RUNTIME_VECTOR_NEON_H

#include "core/runtime/vector/lane_masks.h"
#include "core/runtime/vector/short_memory.h"

#define HAS_FMA 1
#define CONVERTS_I64

#define UNARY_INSTRUCTION(result_type, name, type, text)                                           \
    INLINE result_type name(type a) {                                                              \
        result_type result;                                                                        \
        __asm__("" text : "=w"(result) : "w"(a));                                                  \
        return result;                                                                             \
    }

#define BINARY_INSTRUCTION(type, name, text)                                                       \
    INLINE type name(type a, type b) {                                                             \
        type result;                                                                               \
        __asm__("" text : "=w"(result) : "w"(a), "w"(b));                                          \
        return result;                                                                             \
    }

/* fmax and fmaxnm each treat NaN alike in both operands, which `larger` does not. clang 14 would
 * make an fmax of a plain comparison, and lose the sign of zero. */
#define DEFINE_FLOATS(name, type, select, mask, bits, shape)                                       \
    UNARY_INSTRUCTION(type, sqrt_##name, type, "fsqrt %0." shape ", %1." shape)                    \
    UNARY_INSTRUCTION(type, round_##name, type, "frintn %0." shape ", %1." shape)                  \
    UNARY_INSTRUCTION(type, floor_##name, type, "frintm %0." shape ", %1." shape)                  \
    UNARY_INSTRUCTION(type, ceil_##name, type, "frintp %0." shape ", %1." shape)                   \
    UNARY_INSTRUCTION(type, trunc_##name, type, "frintz %0." shape ", %1." shape)                  \
    BINARY_INSTRUCTION(type, is_above_##name, "fcmgt %0." shape ", %1." shape ", %2." shape)       \
    INLINE type fma_##name(type a, type b, type c) {                                               \
        __asm__("fmla %0." shape ", %1." shape ", %2." shape : "+w"(c) : "w"(a), "w"(b));          \
        return c;                                                                                  \
    }                                                                                              \
    INLINE type larger_##name(type a, type b) {                                                    \
        return (type)select((mask)is_above_##name(b, a), (bits)b, (bits)a);                        \
    }                                                                                              \
    INLINE type smaller_##name(type a, type b) {                                                   \
        return (type)select((mask)is_above_##name(a, b), (bits)b, (bits)a);                        \
    }
DEFINE_FLOATS(f32, vf32, select_32, vbool, vu32, "4s")
DEFINE_FLOATS(rf64, rf64, select_64, rbool, ru64, "2d")

BINARY_INSTRUCTION(vi32, minimum_i32, "smin %0.4s, %1.4s, %2.4s")
BINARY_INSTRUCTION(vi32, maximum_i32, "smax %0.4s, %1.4s, %2.4s")
BINARY_INSTRUCTION(vu32, minimum_u32, "umin %0.4s, %1.4s, %2.4s")
BINARY_INSTRUCTION(vu32, maximum_u32, "umax %0.4s, %1.4s, %2.4s")
BINARY_INSTRUCTION(vu32, multiply_first_lanes, "umull %0.2d, %1.2s, %2.2s")
BINARY_INSTRUCTION(vu32, multiply_last_lanes, "umull2 %0.2d, %1.4s, %2.4s")

INLINE vu32 multiply_high_u32(vu32 a, vu32 b) {
    return SHUFFLE(multiply_first_lanes(a, b), multiply_last_lanes(a, b), EVERY_OTHER_LANE, 1);
}

UNARY_INSTRUCTION(vu32, largest_lane, vbool, "umaxv %s0, %1.4s")
#define any_lane(mask) (largest_lane(mask)[0] != 0)

UNARY_INSTRUCTION(bytes16, widen_u8, bytes16, "uxtl %0.8h, %1.8b")
UNARY_INSTRUCTION(bytes16, widen_i8, bytes16, "sxtl %0.8h, %1.8b")
UNARY_INSTRUCTION(vi32, widen_u16, bytes16, "uxtl %0.4s, %1.4h")
UNARY_INSTRUCTION(vi32, widen_i16, bytes16, "sxtl %0.4s, %1.4h")
UNARY_INSTRUCTION(vu32, widen_high_16, bytes16, "shll %0.4s, %1.4h, #16")
UNARY_INSTRUCTION(vf32, widen_f16, bytes16, "fcvtl %0.4s, %1.4h")
UNARY_INSTRUCTION(bytes16, pack_8, bytes16, "xtn %0.8b, %1.8h")
UNARY_INSTRUCTION(bytes16, pack_16, vu32, "xtn %0.4h, %1.4s")
UNARY_INSTRUCTION(bytes16, pack_high_16, vu32, "shrn %0.4h, %1.4s, #16")
UNARY_INSTRUCTION(bytes16, pack_f16, vf32, "fcvtn %0.4h, %1.4s")

#define load_u8(p, n) widen_u16(widen_u8(read_bytes(p, n)))
#define load_i8(p, n) widen_i16(widen_i8(read_bytes(p, n)))
#define load_u16(p, n) widen_u16(read_bytes(p, 2 * (n)))
#define load_i16(p, n) widen_i16(read_bytes(p, 2 * (n)))
#define load_high_16(p, n) widen_high_16(read_bytes(p, 2 * (n)))
#define load_f16(p, n) widen_f16(read_bytes(p, 2 * (n)))
#define store_8(p, v, n) write_bytes(p, pack_8(pack_16((vu32)(v))), n)
#define store_16(p, v, n) write_bytes(p, pack_16((vu32)(v)), 2 * (n))
#define store_high_16(p, v, n) write_bytes(p, pack_high_16((vu32)(v)), 2 * (n))
#define store_f16(p, v, n) write_bytes(p, pack_f16(v), 2 * (n))
#define bits_f16(v) ((vu32)widen_u16(pack_f16(v)))
#define from_bits_f16(v) widen_f16(pack_16(v))
#define narrow_f16(v) widen_f16(pack_f16(v))

#endif
