/* The AVX2 target, with FMA and F16C. */
#ifndef KILN_CORE_RUNTIME_VECTOR_AVX2_H
#define KILN_CORE_RUNTIME_VECTOR_AVX2_H

#include "core/runtime/vector/lane_masks.h"
#include "core/runtime/vector/short_memory.h"
#include "core/runtime/vector/x86.h"

#define DEFINE_SELECT(type, name, mask_type)                                                       \
    INLINE type name(mask_type mask, type a, type b) {                                             \
        type result;                                                                               \
        __asm__("vblendvps %3, %2, %1, %0"                                                         \
                : "=x"(result)                                                                     \
                : "x"(b), REGISTER_OR_MEMORY(a), "x"(mask));                                       \
        return result;                                                                             \
    }
DEFINE_SELECT(vu32, select_32, vbool)
DEFINE_SELECT(ru64, select_64, rbool)

#define any_lane(mask) (__builtin_ia32_movmskps256((vf32)(mask)) != 0)

#define low_bytes(v) ((bytes16)__builtin_ia32_vextractf128_ps256((vf32)(v), 0))
#define high_bytes(v) ((bytes16)__builtin_ia32_vextractf128_ps256((vf32)(v), 1))

#define load_part_32(p, n) ((vu32)__builtin_ia32_maskloadps256((const vf32 *)(p), first_lanes(n)))

/* A masked store takes some twenty cycles on AMD, so a known count is written in pieces. */
INLINE void store_known_part(uint8_t *p, vu32 v, int n) {
    write_pieces(p, low_bytes(v), n < 4 ? 4 * n : 16);
    if (n > 4)
        write_pieces(p + 16, high_bytes(v), 4 * (n - 4));
}
#define store_part_32(p, v, n)                                                                     \
    (__builtin_constant_p(n)                                                                       \
         ? store_known_part((uint8_t *)(p), v, n)                                                  \
         : __builtin_ia32_maskstoreps256((vf32 *)(p), first_lanes(n), (vf32)(v)))

#define load_part_8(p, n) read_bytes(p, n)
#define load_part_16(p, n) read_bytes(p, 2 * (n))

BINARY_INSTRUCTION(vu32, shuffle_bytes, "pshufb", a, b)
UNARY_INSTRUCTION(vu32, swap_middle_quarters, vu32, "vpermq $0xD8, %1, %0")
BINARY_INSTRUCTION(vu32, low_words_by_halves, "shufps $0x88,", a, b)
BINARY_INSTRUCTION(vu32, high_words_by_halves, "shufps $0xDD,", a, b)
UNARY_INSTRUCTION(bytes16, pack_f16, vf32, "vcvtps2ph $0, %1, %0")

/* gcc would take two permutations across halves, which are slow on AMD. */
#define low_words(a, b) swap_middle_quarters(low_words_by_halves(a, b))
#define high_words(a, b) swap_middle_quarters(high_words_by_halves(a, b))

/* The broadcast is only a load, which leaves one shuffle in place of a widening and a shift. */
INLINE vu32 load_full_high_16(const void *p) {
    vu32 twice;
    __asm__("vbroadcasti128 %1, %0" : "=x"(twice) : "m"(ELEMENTS_AT(p, 2)));
    return shuffle_bytes(twice, (vu32)LANE_NUMBERS * 0x02020000 + 0x01008080);
}
#define load_high_16(p, n)                                                                         \
    (IS_FULL(n) ? load_full_high_16(p) : (vu32)widen_u16(load_part_16(p, n)) << 16)

/* Each 128-bit half gathers its bytes at its start, in the order of `first` and `second`. */
#define GATHER_BYTES(v, first, second)                                                             \
    shuffle_bytes((vu32)(v), (vu32){first, second, 0, 0, first, second, 0, 0})
#define pack_16(v, first, second) low_bytes(swap_middle_quarters(GATHER_BYTES(v, first, second)))

INLINE bytes16 pack_8(vu32 v) {
    vu32 halves = GATHER_BYTES(v, 0x0C080400, 0x0C080400);
    bytes16 packed;
    BINARY_ASM("punpckldq", packed, low_bytes(halves), high_bytes(halves));
    return packed;
}

BINARY_INSTRUCTION(vu32, low_quarters, "punpcklqdq", a, b)
BINARY_INSTRUCTION(vu32, high_quarters, "punpckhqdq", a, b)
BINARY_INSTRUCTION(vu32, subtract_down_to_zero_16, "psubusw", a, b)
BINARY_INSTRUCTION(vf32, either_is_nan, "cmpunordps", a, b)

/* Sorts the bits that stay from those that go, and rounds all sixteen at once. Not for NaNs. */
INLINE vu32 pack_two_bf16(vf32 a, vf32 b) {
    typedef VECTOR_OF(uint16_t, 16) Halves;
    const vu32 order = {0x07060302, 0x0F0E0B0A, 0x05040100, 0x0D0C0908,
                        0x07060302, 0x0F0E0B0A, 0x05040100, 0x0D0C0908};
    vu32 first = shuffle_bytes((vu32)a, order);
    vu32 second = shuffle_bytes((vu32)b, order);
    vu32 kept = low_quarters(first, second);
    vu32 rest = subtract_down_to_zero_16(high_quarters(first, second), ~kept & 0x00010001);
    return swap_middle_quarters((vu32)((Halves)kept + ((Halves)rest >> 15)));
}
#define store_two_bf16(p, a, b)                                                                    \
    (__builtin_expect(any_lane(either_is_nan(a, b)), 0)                                            \
         ? store_bf16_in_turn(p, a, b)                                                             \
         : store_u32(p, pack_two_bf16(a, b), LANES))

#define store_8(p, v, n) write_bytes(p, pack_8((vu32)(v)), n)
#define store_16(p, v, n) write_bytes(p, pack_16(v, 0x05040100, 0x0D0C0908), 2 * (n))
#define store_high_16(p, v, n) write_bytes(p, pack_16(v, 0x07060302, 0x0F0E0B0A), 2 * (n))
#define store_f16(p, v, n) write_bytes(p, pack_f16(v), 2 * (n))
#define bits_f16(v) ((vu32)widen_u16(pack_f16(v)))
#define from_bits_f16(v) widen_f16(pack_16(v, 0x05040100, 0x0D0C0908))
#define narrow_f16(v) widen_f16(pack_f16(v))

#endif
