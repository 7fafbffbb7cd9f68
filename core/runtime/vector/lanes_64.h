/* Everything on 64-bit lanes: each operation is that on one register, done twice. */
#ifndef KILN_CORE_RUNTIME_VECTOR_LANES_64_H
#define KILN_CORE_RUNTIME_VECTOR_LANES_64_H

#include "core/runtime/vector/division.h"
#include "core/runtime/vector/memory.h"

#define splat_rf64(x) ((double)(x) - (rf64){0})
#define abs_rf64(a) ((rf64)((ru64)(a)&0x7FFFFFFFFFFFFFFF))
#define sign_bit_rf64(a) ((ru64)(a)&0x8000000000000000)
#define copysign_rf64(a, b) ((rf64)((ru64)abs_rf64(a) | sign_bit_rf64(b)))
#define where_rf64(mask, a, b) ((rf64)select_64(mask, (ru64)(a), (ru64)(b)))

/* Defines NAME_T on pairs from an expression of the registers a and b. */
#define UNARY_64(T, name, expression)                                                              \
    INLINE v##T name##_##T(v##T x) {                                                               \
        r##T a = x.low;                                                                            \
        x.low = (r##T)(expression);                                                                \
        a = x.high;                                                                                \
        x.high = (r##T)(expression);                                                               \
        return x;                                                                                  \
    }

#define BINARY_64(T, name, expression)                                                             \
    INLINE v##T name##_##T(v##T x, v##T y) {                                                       \
        r##T a = x.low;                                                                            \
        r##T b = y.low;                                                                            \
        x.low = (r##T)(expression);                                                                \
        a = x.high;                                                                                \
        b = y.high;                                                                                \
        x.high = (r##T)(expression);                                                               \
        return x;                                                                                  \
    }

#define COMPARISON_64(T, name, relation)                                                           \
    INLINE vbool name##_##T(v##T a, v##T b) {                                                      \
        return join_masks(COMPARE(r##T, relation, a.low, b.low),                                   \
                          COMPARE(r##T, relation, a.high, b.high));                                \
    }

#define DEFINE_COMMON_64(T)                                                                        \
    INLINE v##T splat_##T(element_##T x) {                                                         \
        return (v##T){x - (r##T){0}, x - (r##T){0}};                                               \
    }                                                                                              \
    INLINE element_##T lane_##T(v##T v, int i) {                                                   \
        union {                                                                                    \
            v##T pair;                                                                             \
            element_##T lanes[LANES];                                                              \
        } all = {v};                                                                               \
        return all.lanes[i];                                                                       \
    }                                                                                              \
    INLINE v##T where_##T(vbool mask, v##T a, v##T b) {                                            \
        return (v##T){(r##T)select_64(low_mask(mask), (ru64)a.low, (ru64)b.low),                   \
                      (r##T)select_64(high_mask(mask), (ru64)a.high, (ru64)b.high)};               \
    }                                                                                              \
    BINARY_64(T, add, a + b)                                                                       \
    BINARY_64(T, sub, a - b)                                                                       \
    BINARY_64(T, mul, (a)*b)                                                                       \
    UNARY_64(T, neg, -a)                                                                           \
    COMPARISON_64(T, eq, EQ)                                                                       \
    COMPARISON_64(T, ne, NE)                                                                       \
    COMPARISON_64(T, lt, LT)                                                                       \
    COMPARISON_64(T, le, LE)
DEFINE_COMMON_64(f64)
DEFINE_COMMON_64(i64)
DEFINE_COMMON_64(u64)

#define gt_f64(a, b) lt_f64(b, a)
#define ge_f64(a, b) le_f64(b, a)
#define gt_i64(a, b) lt_i64(b, a)
#define ge_i64(a, b) le_i64(b, a)
#define gt_u64(a, b) lt_u64(b, a)
#define ge_u64(a, b) le_u64(b, a)

BINARY_64(f64, div, a / b)
BINARY_64(f64, copysign, copysign_rf64(a, b))
BINARY_64(f64, larger, larger_rf64(a, b))
BINARY_64(f64, smaller, smaller_rf64(a, b))
BINARY_64(f64, maximum, (ri64)larger_rf64(a, b) | (ri64)NAN_LANES(b))
BINARY_64(f64, minimum, (ri64)smaller_rf64(a, b) | (ri64)NAN_LANES(b))
UNARY_64(f64, abs, abs_rf64(a))
UNARY_64(f64, sqrt, sqrt_rf64(a))
UNARY_64(f64, floor, floor_rf64(a))
UNARY_64(f64, ceil, ceil_rf64(a))
UNARY_64(f64, trunc, trunc_rf64(a))
UNARY_64(f64, round, round_rf64(a))
#define rsqrt_f64(a) div_f64(splat_f64(1), sqrt_f64(a))

INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) {
    return (vf64){fma_rf64(a.low, b.low, c.low), fma_rf64(a.high, b.high, c.high)};
}

#define DEFINE_INTEGER_64(T)                                                                       \
    BINARY_64(T, bitwise_and, (a)&b)                                                               \
    BINARY_64(T, bitwise_or, a | b)                                                                \
    BINARY_64(T, bitwise_xor, a ^ b)                                                               \
    UNARY_64(T, bitwise_not, ~a)                                                                   \
    BINARY_64(T, bitwise_left_shift, ((ru64)a << ((ru64)b & 63)) & (ru64)((ru64)b < 64))           \
    BINARY_64(T, minimum, select_64(COMPARE(r##T, LT, a, b), (ru64)a, (ru64)b))                    \
    BINARY_64(T, maximum, select_64(COMPARE(r##T, LT, b, a), (ru64)a, (ru64)b))
DEFINE_INTEGER_64(i64)
DEFINE_INTEGER_64(u64)
BINARY_64(u64, bitwise_right_shift, (a >> (b & 63)) & (ru64)(b < 64))
BINARY_64(i64, bitwise_right_shift, a >> ((b | (ri64)((ru64)b > 63)) & 63))
UNARY_64(i64, abs, (a ^ (ri64)(a < 0)) - (ri64)(a < 0))

INLINE vi64 ramp_i64(int64_t start, int64_t step) {
    ru64 offsets = (ru64){EACH_64_BIT_LANE(LANE_PLUS, 0)} * (uint64_t)step;
    ru64 low = offsets + (uint64_t)start;
    return (vi64){(ri64)low, (ri64)(low + LANES / 2 * (uint64_t)step)};
}

#define FOLD_64_AT(T, op, x, distance)                                                             \
    if ((distance) < LANES)                                                                        \
        (x) = op##_##T(                                                                            \
            x, (v##T){(r##T)SHUFFLE((vu32)(x).low, (vu32)(x).low, LANE_XOR, (distance) % LANES),   \
                      (x).high});
#define REDUCE_64(T, op, lanes)                                                                    \
    ({                                                                                             \
        v##T folded_##op = (lanes);                                                                \
        folded_##op = op##_##T(folded_##op, (v##T){folded_##op.high, folded_##op.low});            \
        FOLD_64_AT(T, op, folded_##op, 8)                                                          \
        FOLD_64_AT(T, op, folded_##op, 4)                                                          \
        FOLD_64_AT(T, op, folded_##op, 2)                                                          \
        splat_##T(folded_##op.low[0]);                                                             \
    })

#define reduce_add_f64(v) REDUCE_64(f64, add, v)
#define reduce_mul_f64(v) REDUCE_64(f64, mul, v)
#define reduce_minimum_f64(v) REDUCE_64(f64, minimum, v)
#define reduce_maximum_f64(v) REDUCE_64(f64, maximum, v)
#define reduce_add_i64(v) REDUCE_64(i64, add, v)
#define reduce_mul_i64(v) REDUCE_64(i64, mul, v)
#define reduce_minimum_i64(v) REDUCE_64(i64, minimum, v)
#define reduce_maximum_i64(v) REDUCE_64(i64, maximum, v)
#define reduce_add_u64(v) REDUCE_64(u64, add, v)
#define reduce_mul_u64(v) REDUCE_64(u64, mul, v)
#define reduce_minimum_u64(v) REDUCE_64(u64, minimum, v)
#define reduce_maximum_u64(v) REDUCE_64(u64, maximum, v)
#define reduce_larger_f64(v) REDUCE_64(f64, larger, v)

/* Casts. Compilers split the conversion of a double-length vector into the right instructions. */
#define DEFINE_WIDENING_CAST(FROM, TO)                                                             \
    INLINE v##TO cast_##FROM##_##TO(v##FROM v) {                                                   \
        typedef VECTOR_OF(element_##TO, LANES) whole;                                              \
        union {                                                                                    \
            whole all;                                                                             \
            v##TO pair;                                                                            \
        } wide = {__builtin_convertvector(v, whole)};                                              \
        return (v##TO){wide.pair.low, wide.pair.high};                                             \
    }

/* Joining the pair before converting would take it through the stack. */
#if defined(__clang__) || __GNUC__ >= 12
#define JOINED(type, low, high) __builtin_shufflevector(low, high, EACH_LANE(LANE_PLUS, 0))
#else
#define LANE_OF(i, v) (v)[i]
#define JOINED(type, low, high)                                                                    \
    ((type){EACH_64_BIT_LANE(LANE_OF, low), EACH_64_BIT_LANE(LANE_OF, high)})
#endif

#define DEFINE_NARROWING_CAST(FROM, TO)                                                            \
    INLINE v##TO cast_##FROM##_##TO(v##FROM v) {                                                   \
        typedef VECTOR_OF(element_##TO, LANES / 2) half;                                           \
        half low = __builtin_convertvector(v.low, half);                                           \
        half high = __builtin_convertvector(v.high, half);                                         \
        return JOINED(v##TO, low, high);                                                           \
    }

#define DEFINE_CAST_64(name, FROM, TO)                                                             \
    INLINE v##TO name##_##FROM##_##TO(v##FROM v) {                                                 \
        return (v##TO){__builtin_convertvector(v.low, r##TO),                                      \
                       __builtin_convertvector(v.high, r##TO)};                                    \
    }

#define DEFINE_BIT_CAST_64(name, FROM, TO)                                                         \
    INLINE v##TO name(v##FROM v) {                                                                 \
        return (v##TO){(r##TO)v.low, (r##TO)v.high};                                               \
    }

DEFINE_WIDENING_CAST(f32, f64)
DEFINE_WIDENING_CAST(i32, f64)
DEFINE_WIDENING_CAST(u32, f64)
DEFINE_WIDENING_CAST(i32, i64)
DEFINE_WIDENING_CAST(u32, u64)
DEFINE_NARROWING_CAST(f64, f32)
DEFINE_NARROWING_CAST(f64, i32)
DEFINE_NARROWING_CAST(f64, u32)
DEFINE_CAST_64(cast_any, f64, i64)
DEFINE_CAST_64(cast, f64, u64)
DEFINE_CAST_64(cast_any, i64, f64)
DEFINE_CAST_64(cast, u64, f64)
DEFINE_BIT_CAST_64(cast_i64_u64, i64, u64)
DEFINE_BIT_CAST_64(cast_u64_i64, u64, i64)
DEFINE_BIT_CAST_64(bits_f64, f64, u64)
DEFINE_BIT_CAST_64(from_bits_f64, u64, f64)

INLINE vu32 cast_u64_u32(vu64 v) {
    return low_words((vu32)v.low, (vu32)v.high);
}

#define cast_f64_f64(v) (v)
#define cast_i64_i64(v) (v)
#define cast_u64_u64(v) (v)
#define cast_f32_u64(v) cast_f64_u64(cast_f32_f64(v))
#define cast_i32_u64(v) cast_i64_u64(cast_i32_i64(v))
#define cast_u32_i64(v) cast_u64_i64(cast_u32_u64(v))
#define cast_u64_i32(v) ((vi32)cast_u64_u32(v))
#define cast_i64_u32(v) cast_u64_u32(cast_i64_u64(v))
#define cast_i64_i32(v) ((vi32)cast_i64_u32(v))
#define cast_f64_bool(v) ne_f64(v, splat_f64(0))
#define cast_i64_bool(v) ne_i64(v, splat_i64(0))
#define cast_u64_bool(v) ne_u64(v, splat_u64(0))
#define cast_bool_f64(v) cast_i32_f64(cast_bool_i32(v))
#define cast_bool_i64(v) cast_i32_i64(cast_bool_i32(v))
#define cast_bool_u64(v) cast_u32_u64(cast_bool_u32(v))
#define bits_u64(v) (v)
#define bits_i64(v) cast_i64_u64(v)
#define from_bits_u64(v) (v)
#define from_bits_i64(v) cast_u64_i64(v)

/* By way of f64, which would round twice (as clang does on NEON), were the bits that it cannot hold
 * not first gathered into the last that it can. */
#define WITHIN_53_BITS(is_large, a)                                                                \
    select_64(is_large, ((ru64)(a) | (((ru64)(a)&0x7FF) + 0x7FF)) & ~0x7FFULL, (ru64)(a))
#define IS_LARGE(a) COMPARE(ru64, LT, (1ULL << 53) - (ru64){0}, a)
UNARY_64(i64, within_53_bits, WITHIN_53_BITS(IS_LARGE((ru64)a + (1ULL << 52)), a))
UNARY_64(u64, within_53_bits, WITHIN_53_BITS(IS_LARGE(a), a))
#define cast_any_i64_f32(v) cast_f64_f32(cast_any_i64_f64(within_53_bits_i64(v)))
#define cast_u64_f32(v) cast_f64_f32(cast_u64_f64(within_53_bits_u64(v)))

#define HIGH_WORDS_OF(v) high_words((vu32)(v).low, (vu32)(v).high)
#define cast_any_f32_i64(v) cast_any_f64_i64(cast_f32_f64(v))

INLINE int fits_32_bits(vi64 v) {
    ru64 beyond = ((ru64)v.low + 0x80000000) | ((ru64)v.high + 0x80000000);
    return !any_lane(cast_u32_bool((vu32)(beyond >> 32)));
}

#ifdef CONVERTS_I64
#define cast_i64_f32(v) cast_any_i64_f32(v)
#define cast_i64_f64(v) cast_any_i64_f64(v)
#define cast_f32_i64(v) cast_any_f32_i64(v)
#define cast_f64_i64(v) cast_any_f64_i64(v)
#else
/* Most i64 are indices or counts, which can take the 32-bit instruction; the rest go lane by lane.
 */
#define DEFINE_CASTS_OF_I64(F)                                                                     \
    INLINE v##F cast_i64_##F(vi64 v) {                                                             \
        if (__builtin_expect(fits_32_bits(v), 1))                                                  \
            return cast_i32_##F(cast_i64_i32(v));                                                  \
        return cast_any_i64_##F(v);                                                                \
    }                                                                                              \
    INLINE vi64 cast_##F##_i64(v##F v) {                                                           \
        if (__builtin_expect(any_lane(~lt_##F(abs_##F(v), splat_##F(0x1p31))), 0))                 \
            return cast_any_##F##_i64(v);                                                          \
        return cast_i32_i64(cast_##F##_i32(v));                                                    \
    }
DEFINE_CASTS_OF_I64(f32)
DEFINE_CASTS_OF_I64(f64)
#endif

/* Memory. The second register of a short tail has no lanes, and then no address of its own. */
#define LOW_WORDS(n) ((n) < LANES / 2 ? 2 * (n) : LANES)
#define HIGH_WORDS(n) ((n) < LANES / 2 ? 0 : 2 * (n)-LANES)

INLINE vu64 load_u64(const void *p, int n) {
    const unaligned_32 *words = p;
    return (vu64){(ru64)load_u32(words, LOW_WORDS(n)),
                  (ru64)load_u32(words + LOW_WORDS(n), HIGH_WORDS(n))};
}

INLINE void store_u64(void *p, vu64 v, int n) {
    unaligned_32 *words = p;
    store_u32(words, (vu32)v.low, LOW_WORDS(n));
    store_u32(words + LOW_WORDS(n), (vu32)v.high, HIGH_WORDS(n));
}

#define STRIDED_ELEMENT_64(i, first) p[((i) + (first)) * stride]
INLINE vu64 load_full_strided_64(const unaligned_64 *p, int64_t stride) {
    return (vu64){{EACH_64_BIT_LANE(STRIDED_ELEMENT_64, 0)},
                  {EACH_64_BIT_LANE(STRIDED_ELEMENT_64, LANES / 2)}};
}

OUT_OF_LINE vu64 load_part_strided_64(const unaligned_64 *p, int64_t stride, int n) {
    vu64 v = splat_u64(0);
    for (int i = 0; i < n; i++)
        v = where_u64(eq_i32(LANE_NUMBERS, splat_i32(i)), splat_u64(p[i * stride]), v);
    return v;
}

#define STORE_STRIDED_ELEMENT_64(i, unused) (void)(p[(i)*stride] = lane_u64(v, i))
INLINE void store_full_strided_64(unaligned_64 *p, int64_t stride, vu64 v) {
    EACH_LANE(STORE_STRIDED_ELEMENT_64, 0);
}

OUT_OF_LINE void store_part_strided_64(unaligned_64 *p, int64_t stride, vu64 v, int n) {
    for (int i = 0; i < n; i++)
        p[i * stride] = lane_u64(v, i);
}

#define load_i64(p, n) from_bits_i64(load_u64(p, n))
#define load_f64(p, n) from_bits_f64(load_u64(p, n))
#define store_i64(p, v, n) store_u64(p, bits_i64(v), n)
#define store_f64(p, v, n) store_u64(p, bits_f64(v), n)
#define broadcast_u64(p) splat_u64(*(const unaligned_64 *)(p))
#define broadcast_i64(p) from_bits_i64(broadcast_u64(p))
#define broadcast_f64(p) from_bits_f64(broadcast_u64(p))
#define load_strided_u64(p, stride, n) LOAD_STRIDED(64, p, stride, n)
#define load_strided_i64(p, stride, n) from_bits_i64(LOAD_STRIDED(64, p, stride, n))
#define load_strided_f64(p, stride, n) from_bits_f64(LOAD_STRIDED(64, p, stride, n))
#define store_strided_u64(p, stride, v, n) STORE_STRIDED(64, p, stride, v, n)
#define store_strided_i64(p, stride, v, n) STORE_STRIDED(64, p, stride, bits_i64(v), n)
#define store_strided_f64(p, stride, v, n) STORE_STRIDED(64, p, stride, bits_f64(v), n)

/* Division. No target divides 64-bit lanes; by a constant, each lane is a multiplication. */
OUT_OF_LINE ru64 divide_any_ru64(ru64 a, ru64 b) {
    return a / (b - (ru64)(b == 0));
}

OUT_OF_LINE ri64 divide_any_ri64(ri64 a, ri64 b) {
    ri64 is_minus_one = (ri64)(b == -1);
    ri64 quotient = a / ((b & ~is_minus_one) - (is_minus_one | (ri64)(b == 0)));
    return (quotient ^ is_minus_one) - is_minus_one;
}

INLINE ri64 floor_divide_ri64(ri64 a, ri64 b) {
    if (IS_KNOWN_DIVISOR(b)) {
        ru64 sign = (ru64)(a < 0);
        return (ri64)(((ru64)a ^ sign) / (ru64)b ^ sign);
    }
    ri64 quotient = divide_any_ri64(a, b);
    return quotient + ((ri64)(quotient * b != a) & (ri64)((a ^ b) < 0));
}

INLINE ri64 remainder_ri64(ri64 a, ri64 b) {
    if (IS_KNOWN_DIVISOR(b) && !(b[0] & (b[0] - 1)))
        return a & (b - 1);
    return a - floor_divide_ri64(a, b) * b;
}

BINARY_64(u64, trunc_divide, IS_KNOWN_DIVISOR(b) ? a / b : divide_any_ru64(a, b))
BINARY_64(u64, fmod, IS_KNOWN_DIVISOR(b) ? a % b : a - divide_any_ru64(a, b) * b)
BINARY_64(i64, trunc_divide, IS_KNOWN_DIVISOR(b) ? a / b : divide_any_ri64(a, b))
BINARY_64(i64, fmod, IS_KNOWN_DIVISOR(b) ? a % b : a - divide_any_ri64(a, b) * b)
BINARY_64(i64, floor_divide, floor_divide_ri64(a, b))
BINARY_64(i64, remainder, remainder_ri64(a, b))
#define floor_divide_u64(a, b) trunc_divide_u64(a, b)
#define remainder_u64(a, b) fmod_u64(a, b)
DEFINE_INTEGER_POWER(i64, u64)

DEFINE_FMOD(rf64, rf64, ru64, 0x1p52, __builtin_fmod)
BINARY_64(f64, fmod, fmod_rf64(a, b))
DEFINE_FLOORING(f64)
#define trunc_divide_f64(a, b) trunc_f64(div_f64(a, b))

#endif
