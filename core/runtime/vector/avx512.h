/* The AVX-512 targets (F, BW, DQ and VL). BF16 adds nothing here: its conversion flushes
 * denormals, which a cast must keep. */
#ifndef KILN_CORE_RUNTIME_VECTOR_AVX512_H
#define KILN_CORE_RUNTIME_VECTOR_AVX512_H

#include "core/runtime/vector/x86.h"

typedef uint16_t vbool;
typedef uint8_t rbool;

typedef VECTOR_OF(long long, 8) builtin_64;

#define PREDICATE_EQ 0
#define PREDICATE_LT 1
#define PREDICATE_LE 2
#define PREDICATE_NE 4
#define COMPARE_f32(a, b, p) __builtin_ia32_cmpps512_mask(a, b, p, 0xFFFF, 4)
#define COMPARE_i32(a, b, p) __builtin_ia32_cmpd512_mask(a, b, p, 0xFFFF)
#define COMPARE_u32(a, b, p) __builtin_ia32_ucmpd512_mask((vi32)(a), (vi32)(b), p, 0xFFFF)
#define COMPARE_rf64(a, b, p) __builtin_ia32_cmppd512_mask(a, b, p, 0xFF, 4)
#define COMPARE_ri64(a, b, p) __builtin_ia32_cmpq512_mask((builtin_64)(a), (builtin_64)(b), p, 0xFF)
#define COMPARE_ru64(a, b, p)                                                                      \
    __builtin_ia32_ucmpq512_mask((builtin_64)(a), (builtin_64)(b), p, 0xFF)
#define COMPARE(type, relation, a, b) COMPARE_##type(a, b, PREDICATE_##relation)

INLINE int any_lane(vbool mask) {
    return mask != 0;
}

#define first_lanes(n) ((vbool)((1U << (n)) - 1))
#define join_masks(low, high) ((vbool)__builtin_ia32_kunpckhi(high, low))
#define low_mask(mask) ((rbool)(mask))
#define high_mask(mask) ((rbool)((mask) >> 8))

#define DEFINE_SELECT(type, name, mask_type, mnemonic)                                             \
    INLINE type name(mask_type mask, type a, type b) {                                             \
        type result;                                                                               \
        __asm__(mnemonic " %2, %1, %0%{%3%}"                                                       \
                : "=v"(result)                                                                     \
                : "v"(b), REGISTER_OR_MEMORY(a), "Yk"(mask));                                      \
        return result;                                                                             \
    }
DEFINE_SELECT(vu32, select_32, vbool, "vblendmps")
DEFINE_SELECT(ru64, select_64, rbool, "vblendmpd")
#define keep_32(mask, v) select_32(mask, v, (vu32){0})

#define CONVERTS_I64

#define HAS_SCALE
BINARY_INSTRUCTION(vf32, scale_f32, "scalefps", a, b)
BINARY_INSTRUCTION(rf64, scale_rf64, "scalefpd", a, b)

/* Good to 14 bits. Intel's full-width square root and division take 30 cycles together. */
#define HAS_RSQRT_ESTIMATE
UNARY_INSTRUCTION(vf32, rsqrt_estimate_f32, vf32, "vrsqrt14ps %1, %0")

#define DEFINE_MASKED_LOAD(type, name, bytes, mnemonic)                                            \
    INLINE type name(const void *p, int n) {                                                       \
        type result;                                                                               \
        __asm__(mnemonic " %1, %0%{%2%}%{z%}"                                                      \
                : "=v"(result)                                                                     \
                : "m"(ELEMENTS_AT(p, bytes)), "Yk"(first_lanes(n)));                               \
        return result;                                                                             \
    }
DEFINE_MASKED_LOAD(packed_8, load_part_8, 1, "vmovdqu8")
DEFINE_MASKED_LOAD(packed_16, load_part_16, 2, "vmovdqu16")
DEFINE_MASKED_LOAD(vu32, load_part_32, 4, "vmovups")

#define DEFINE_STORE(type, name, bytes, mnemonic)                                                  \
    INLINE void name(void *p, type v, int n) {                                                     \
        if (IS_FULL(n))                                                                            \
            __asm__(mnemonic " %1, %0" : "=m"(ELEMENTS_AT(p, bytes)) : "v"(v));                    \
        else                                                                                       \
            __asm__(mnemonic " %1, %0%{%2%}"                                                       \
                    : "+m"(ELEMENTS_AT(p, bytes))                                                  \
                    : "v"(v), "Yk"(first_lanes(n)));                                               \
    }
DEFINE_STORE(vu32, store_part_32, 4, "vmovups")
DEFINE_STORE(vu32, store_low_bytes, 1, "vpmovdb")
DEFINE_STORE(vu32, store_low_halves, 2, "vpmovdw")
DEFINE_STORE(packed_16, store_packed_16, 2, "vmovdqu16")

UNARY_INSTRUCTION(packed_16, pack_f16, vf32, "vcvtps2ph $0, %1, %0")
UNARY_INSTRUCTION(packed_16, pack_16, vu32, "vpmovdw %1, %0")

#define load_high_16(p, n) ((vu32)load_u16(p, n) << 16)
#define store_8(p, v, n) store_low_bytes(p, (vu32)(v), n)
#define store_16(p, v, n) store_low_halves(p, (vu32)(v), n)
#define store_high_16(p, v, n) store_low_halves(p, (vu32)(v) >> 16, n)
#define store_f16(p, v, n) store_packed_16(p, pack_f16(v), n)
#define bits_f16(v) ((vu32)widen_u16(pack_f16(v)))
#define from_bits_f16(v) widen_f16(pack_16(v))
#define narrow_f16(v) widen_f16(pack_f16(v))

#endif
