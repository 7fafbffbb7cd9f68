/* What the x86-64 targets share. Instructions are spelt in assembly, since gcc and clang name
 * their builtins differently from release to release, and <immintrin.h> takes 150 ms to parse. */
#ifndef KILN_CORE_RUNTIME_VECTOR_X86_H
#define KILN_CORE_RUNTIME_VECTOR_X86_H

#include "core/runtime/vector/types.h"

/* clang takes memory whenever it is allowed to, and SSE needs it aligned. */
#if defined(__AVX2__) && !defined(__clang__)
#define REGISTER_OR_MEMORY "vm"
#else
#define REGISTER_OR_MEMORY "v"
#endif

#define UNARY_INSTRUCTION(result_type, name, type, text)                                           \
    INLINE result_type name(type a) {                                                              \
        result_type result;                                                                        \
        __asm__("" text : "=v"(result) : "v"(a));                                                  \
        return result;                                                                             \
    }

#ifdef __AVX2__
#define VEX "v"
#define BINARY_ASM(mnemonic, result, a, b)                                                         \
    __asm__("v" mnemonic " %2, %1, %0" : "=v"(result) : "v"(a), REGISTER_OR_MEMORY(b))
#else
#define VEX ""
#define BINARY_ASM(mnemonic, result, a, b)                                                         \
    __asm__(mnemonic " %2, %0" : "=x"(result) : "0"(a), "x"(b))
#endif

#define BINARY_INSTRUCTION(type, name, mnemonic, first, second)                                    \
    INLINE type name(type a, type b) {                                                             \
        type result;                                                                               \
        BINARY_ASM(mnemonic, result, first, second);                                               \
        return result;                                                                             \
    }

UNARY_INSTRUCTION(vf32, sqrt_f32, vf32, VEX "sqrtps %1, %0")
UNARY_INSTRUCTION(rf64, sqrt_rf64, rf64, VEX "sqrtpd %1, %0")

/* These give their second source if either is NaN. */
BINARY_INSTRUCTION(vf32, larger_f32, "maxps", b, a)
BINARY_INSTRUCTION(vf32, smaller_f32, "minps", b, a)
BINARY_INSTRUCTION(rf64, larger_rf64, "maxpd", b, a)
BINARY_INSTRUCTION(rf64, smaller_rf64, "minpd", b, a)

BINARY_INSTRUCTION(vu32, multiply_even_lanes, "pmuludq", a, b)

#define ODD_LANES_IN_TURN(i, unused) ((i) % 2 ? (i) + LANES : (i) + 1)
INLINE vu32 multiply_high_u32(vu32 a, vu32 b) {
    vu32 even = multiply_even_lanes(a, b);
    vu32 odd = multiply_even_lanes((vu32)((ru64)a >> 32), (vu32)((ru64)b >> 32));
    return SHUFFLE(even, odd, ODD_LANES_IN_TURN, 0);
}

#ifdef __AVX2__
#define HAS_FMA 1

#ifdef __clang__
#define DEFINE_FMA(type, name)                                                                     \
    INLINE type name(type a, type b, type c) {                                                     \
        _Pragma("clang fp contract(on)") return a * b + c;                                         \
    }
DEFINE_FMA(vf32, fma_f32)
DEFINE_FMA(rf64, fma_rf64)
#elif LANES == 16
#define fma_f32(a, b, c) ((vf32)__builtin_ia32_vfmaddps512_mask(a, b, c, 0xFFFF, 4))
#define fma_rf64(a, b, c) ((rf64)__builtin_ia32_vfmaddpd512_mask(a, b, c, 0xFF, 4))
#else
#define fma_f32(a, b, c) ((vf32)__builtin_ia32_vfmaddps256(a, b, c))
#define fma_rf64(a, b, c) ((rf64)__builtin_ia32_vfmaddpd256(a, b, c))
#endif

#if LANES == 16
#define ROUND_MNEMONIC "vrndscale"
#else
#define ROUND_MNEMONIC "vround"
#endif
#define ROUNDING(name, mode)                                                                       \
    UNARY_INSTRUCTION(vf32, name##_f32, vf32, ROUND_MNEMONIC "ps $" #mode ", %1, %0")              \
    UNARY_INSTRUCTION(rf64, name##_rf64, rf64, ROUND_MNEMONIC "pd $" #mode ", %1, %0")
ROUNDING(round, 8)
ROUNDING(floor, 9)
ROUNDING(ceil, 10)
ROUNDING(trunc, 11)

/* gcc would spell a product with a constant in up to four shifts and additions. */
#define HAS_MULTIPLY_AT_ONCE
BINARY_INSTRUCTION(vi32, multiply_at_once, "pmulld", a, b)
BINARY_INSTRUCTION(vi32, minimum_i32, "pminsd", a, b)
BINARY_INSTRUCTION(vi32, maximum_i32, "pmaxsd", a, b)
BINARY_INSTRUCTION(vu32, minimum_u32, "pminud", a, b)
BINARY_INSTRUCTION(vu32, maximum_u32, "pmaxud", a, b)

/* 32 bytes, from 16 at each of two places. */
INLINE VECTOR_OF(float, 8) join_pieces(const void *first, const void *second) {
    typedef VECTOR_OF(float, 4) AlignedPiece;
    typedef AlignedPiece Piece UNALIGNED;
    VECTOR_OF(float, 8) both;
    __asm__("vinsertf128 $1, %2, %t1, %0"
            : "=x"(both)
            : "x"(*(const Piece *)first), "m"(*(const Piece *)second));
    return both;
}

/* The memory that a full register of `bytes`-wide elements comes from, as an asm operand. */
#define ELEMENTS_AT(p, bytes) (*(uint8_t(*)[LANES * (bytes)])(p))

/* Narrow elements, as they lie in memory. The target supplies load_part_8 and load_part_16. */
typedef VECTOR_OF(uint64_t, 2) packed_8;
typedef VECTOR_OF(uint64_t, LANES / 4) packed_16;

#define DEFINE_WIDENING(type, dtype, bits, mnemonic)                                               \
    UNARY_INSTRUCTION(type, widen_##dtype, packed_##bits, mnemonic " %1, %0")                      \
    INLINE type load_full_##dtype(const void *p) {                                                 \
        type result;                                                                               \
        __asm__(mnemonic " %1, %0" : "=v"(result) : "m"(ELEMENTS_AT(p, (bits) / 8)));              \
        return result;                                                                             \
    }
DEFINE_WIDENING(vi32, u8, 8, "vpmovzxbd")
DEFINE_WIDENING(vi32, i8, 8, "vpmovsxbd")
DEFINE_WIDENING(vi32, u16, 16, "vpmovzxwd")
DEFINE_WIDENING(vi32, i16, 16, "vpmovsxwd")
DEFINE_WIDENING(vf32, f16, 16, "vcvtph2ps")

#define LOAD_WIDENED(dtype, bits, p, n)                                                            \
    (IS_FULL(n) ? load_full_##dtype(p) : widen_##dtype(load_part_##bits(p, n)))
#define load_u8(p, n) LOAD_WIDENED(u8, 8, p, n)
#define load_i8(p, n) LOAD_WIDENED(i8, 8, p, n)
#define load_u16(p, n) LOAD_WIDENED(u16, 16, p, n)
#define load_i16(p, n) LOAD_WIDENED(i16, 16, p, n)
#define load_f16(p, n) LOAD_WIDENED(f16, 16, p, n)
#endif

#endif
