/* The parts of the maths functions that are the same for f32 and f64.
 *
 * Each DEFINE_ macro takes a suffix T (f32 or rf64) and works on one register. The including file
 * supplies the types real_T, signed_T and unsigned_T, the constants and the polynomials.
 * Polynomials are minimax fits, and list their coefficients from the constant one up. */
#ifndef KILN_CORE_RUNTIME_VECTOR_MATH_COMMON_H
#define KILN_CORE_RUNTIME_VECTOR_MATH_COMMON_H

#include "core/runtime/vector.h"

#define HORNER_2(T, x, c, last) fma_##T(splat_##T(last), x, splat_##T(c))
#define HORNER_3(T, x, c, ...) fma_##T(HORNER_2(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_4(T, x, c, ...) fma_##T(HORNER_3(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_5(T, x, c, ...) fma_##T(HORNER_4(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_6(T, x, c, ...) fma_##T(HORNER_5(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_7(T, x, c, ...) fma_##T(HORNER_6(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_8(T, x, c, ...) fma_##T(HORNER_7(T, x, __VA_ARGS__), x, splat_##T(c))
#define HORNER_9(T, x, c, ...) fma_##T(HORNER_8(T, x, __VA_ARGS__), x, splat_##T(c))

#define LN_2 0.6931471805599453
#define LOG2_E 1.4426950408889634
#define LOG10_E 0.4342944819032518
#define LOG10_2_HIGH 0x1.344p-2
#define LOG10_2_LOW 0x1.3509f79fef312p-18
#define NATURAL 0 /* As the base of a logarithm. */
#define INFINITE __builtin_inff()
#define IS_RARE(mask) __builtin_expect(any_lane((vbool)(mask)), 0)

/* These keep a NaN in x. */
#define AT_LEAST(T, x, low) larger_##T(x, splat_##T(low))
#define AT_MOST(T, x, high) smaller_##T(x, splat_##T(high))
#define CLAMP(T, x, low, high) AT_MOST(T, AT_LEAST(T, x, low), high)

#define FLIP_SIGN(T, y, sign) ((real_##T)((unsigned_##T)(y) ^ (sign)))

/* Adding ROUNDER(T, offset) rounds a small number to an integer n, and leaves n + offset in the
 * sum's low bits. POWER_OF_TWO moves those bits into the exponent. */
#define ROUNDER(T, offset) splat_##T((3LL << (FRACTION_BITS_##T - 1)) + (offset))
#define POWER_OF_TWO(T, sum) ((real_##T)((unsigned_##T)(sum) << FRACTION_BITS_##T))

/* x - n ln 2. The first product is exact even without fma. */
#define MINUS_LN_2_TIMES(T, x, n)                                                                  \
    fma_##T(n, splat_##T(-LN_2_LOW_##T), fma_##T(n, splat_##T(-LN_2_HIGH_##T), x))

/* y * 2^n, in two steps, since 2^n may be out of range where the product is not. */
#define DEFINE_SCALE(T)                                                                            \
    INLINE real_##T scale_##T(real_##T y, real_##T n) {                                            \
        unsigned_##T both = (unsigned_##T)(n + ROUNDER(T, 2 * BIAS_##T));                          \
        unsigned_##T first = both >> 1;                                                            \
        return y * POWER_OF_TWO(T, first) * POWER_OF_TWO(T, both - first);                         \
    }

/* 2^n (expm1(r) + 1) - 1, halved on the way because 2^n may overflow. */
#define DEFINE_EXPM1(T)                                                                            \
    INLINE real_##T expm1_##T(real_##T x) {                                                        \
        real_##T a = CLAMP(T, x, -40, (BIAS_##T + 1.25) * LN_2);                                   \
        real_##T sum = fma_##T(a, splat_##T(LOG2_E), ROUNDER(T, BIAS_##T - 1));                    \
        real_##T n = sum - ROUNDER(T, BIAS_##T - 1);                                               \
        real_##T r = MINUS_LN_2_TIMES(T, a, n);                                                    \
        real_##T small = fma_##T(r * r, EXPM1_TAIL_##T(r), r);                                     \
        real_##T half = POWER_OF_TWO(T, sum);                                                      \
        real_##T large = fma_##T(half, small, half - 0.5F) * 2;                                    \
        return copysign_##T(where_##T(COMPARE(T, EQ, n, splat_##T(0)), small, large), x);          \
    }

/* With x = 2^e m and m within a factor sqrt(2) of 1, log(m) = 2 atanh((m - 1) / (m + 1)). */
#define DEFINE_LOGARITHMS(T, SIGNED)                                                               \
    INLINE real_##T split_normal_##T(real_##T x, real_##T *exponent) {                             \
        unsigned_##T one = (unsigned_##T)splat_##T(1);                                             \
        unsigned_##T moved =                                                                       \
            (unsigned_##T)x + (one - (unsigned_##T)splat_##T(0.7071067811865476));                 \
        unsigned_##T biased = moved >> FRACTION_BITS_##T;                                          \
        *exponent = (real_##T)(biased | (unsigned_##T)ROUNDER(T, 0)) - ROUNDER(T, BIAS_##T);       \
        return (real_##T)((unsigned_##T)x + one - (biased << FRACTION_BITS_##T));                  \
    }                                                                                              \
    INLINE real_##T split_##T(real_##T x, real_##T *exponent) {                                    \
        __auto_type is_tiny = COMPARE(T, LT, x, splat_##T(SMALLEST_NORMAL_##T));                   \
        real_##T m = split_normal_##T(where_##T(is_tiny, x * 0x1p64F, x), exponent);               \
        *exponent = where_##T(is_tiny, *exponent - 64, *exponent);                                 \
        return m;                                                                                  \
    }                                                                                              \
    INLINE real_##T join_logarithm_##T(real_##T m, real_##T exponent, int base) {                  \
        real_##T f = m - 1;                                                                        \
        real_##T s = f / (m + 1);                                                                  \
        real_##T z = s * s;                                                                        \
        real_##T log_m = fma_##T(s, fma_##T(z, ATANH_TAIL_##T(z), -f), f);                         \
        if (base == 2)                                                                             \
            return fma_##T(log_m, splat_##T(LOG2_E), exponent);                                    \
        if (base == NATURAL)                                                                       \
            return fma_##T(exponent, splat_##T(LN_2), log_m);                                      \
        real_##T low = fma_##T(log_m, splat_##T(LOG10_E), exponent * splat_##T(LOG10_2_LOW));      \
        return fma_##T(exponent, splat_##T(LOG10_2_HIGH), low);                                    \
    }                                                                                              \
    OUT_OF_LINE real_##T logarithm_of_any_##T(real_##T x, int base) {                              \
        real_##T exponent;                                                                         \
        real_##T m = split_##T(x, &exponent);                                                      \
        real_##T y = join_logarithm_##T(m, exponent, base);                                        \
        y = where_##T(COMPARE(T, LT, x, splat_##T(INFINITE)), y, x);                               \
        y = where_##T(COMPARE(T, EQ, x, splat_##T(0)), splat_##T(-INFINITE), y);                   \
        return where_##T(COMPARE(T, LT, x, splat_##T(0)), splat_##T(__builtin_nanf("")), y);       \
    }                                                                                              \
    INLINE real_##T logarithm_##T(real_##T x, int base) {                                          \
        /* One more in the exponent wraps all but positive normal numbers below 2 there. */        \
        unsigned_##T unit = (unsigned_##T)splat_##T(SMALLEST_NORMAL_##T);                          \
        signed_##T raised = (signed_##T)((unsigned_##T)x + unit);                                  \
        if (IS_RARE(COMPARE(SIGNED, LT, raised, (signed_##T)(unit + unit))))                       \
            return logarithm_of_any_##T(x, base);                                                  \
        real_##T exponent;                                                                         \
        real_##T m = split_normal_##T(x, &exponent);                                               \
        return join_logarithm_##T(m, exponent, base);                                              \
    }                                                                                              \
    INLINE real_##T log1p_##T(real_##T x) {                                                        \
        real_##T sum = x + 1;                                                                      \
        /* What the sum rounded away; `smaller` drops its NaN where the logarithm is infinite. */  \
        real_##T lost = smaller_##T(splat_##T(1), (x - (sum - 1)) / sum);                          \
        return copysign_##T(logarithm_##T(sum, NATURAL) + lost, x);                                \
    }

/* sin(|x| + turns * pi / 2). Past LARGEST_ANGLE the reduction needs libm's many digits of pi. */
#define DEFINE_SINE(T, SIGNED, libm_sin, libm_cos)                                                 \
    INLINE real_##T turned_sine_##T(real_##T size, int turns) {                                    \
        real_##T sum = fma_##T(size, splat_##T(0.6366197723675814), ROUNDER(T, 0));                \
        real_##T r = minus_quarter_turns_##T(size, sum - ROUNDER(T, 0));                           \
        real_##T z = r * r;                                                                        \
        real_##T sine = fma_##T(r * z, SINE_TAIL_##T(z), r);                                       \
        signed_##T quadrant = (signed_##T)sum + turns;                                             \
        real_##T y =                                                                               \
            where_##T(COMPARE(SIGNED, EQ, quadrant & 1, (signed_##T){0}), sine, COSINE_##T(z));    \
        y = FLIP_SIGN(T, y, ((unsigned_##T)quadrant & 2) << (8 * sizeof y[0] - 2));                \
        __auto_type is_large = COMPARE(T, LT, splat_##T(LARGEST_ANGLE_##T), size);                 \
        if (IS_RARE(is_large))                                                                     \
            y = where_##T(is_large, by_lanes_##T(turns ? (libm_cos) : (libm_sin), size), y);       \
        return y;                                                                                  \
    }                                                                                              \
    INLINE real_##T sin_##T(real_##T x) {                                                          \
        return FLIP_SIGN(T, turned_sine_##T(abs_##T(x), 0), sign_bit_##T(x));                      \
    }                                                                                              \
    INLINE real_##T cos_##T(real_##T x) {                                                          \
        return turned_sine_##T(abs_##T(x), 1);                                                     \
    }

/* C's special cases, around positive_power_T, which needs a finite base above zero. */
#define DEFINE_POWER(T)                                                                            \
    OUT_OF_LINE real_##T pow_##T(real_##T x, real_##T y) {                                         \
        real_##T zero = splat_##T(0);                                                              \
        real_##T one = splat_##T(1);                                                               \
        real_##T infinity = splat_##T(INFINITE);                                                   \
        real_##T size = abs_##T(x);                                                                \
        __auto_type is_ordinary = COMPARE(T, LT, zero, size) & COMPARE(T, LT, size, infinity);     \
        real_##T extreme = where_##T(COMPARE(T, LT, y, zero), one / size, size);                   \
        extreme = where_##T(COMPARE(T, NE, y, y), y, extreme);                                     \
        real_##T power = where_##T(is_ordinary, positive_power_##T(size, y), extreme);             \
        power = where_##T(COMPARE(T, EQ, y, zero) | COMPARE(T, EQ, size, one), one, power);        \
        real_##T half = y * 0.5F;                                                                  \
        __auto_type is_fraction = COMPARE(T, NE, trunc_##T(y), y);                                 \
        __auto_type is_odd =                                                                       \
            COMPARE(T, EQ, trunc_##T(y), y) & COMPARE(T, NE, trunc_##T(half), half);               \
        power = where_##T(is_odd, copysign_##T(power, x), power);                                  \
        return where_##T(is_fraction & is_ordinary & COMPARE(T, LT, x, zero),                      \
                         splat_##T(__builtin_nanf("")), power);                                    \
    }

/* Calls a function of libm, whose names end in `f` for floats, on each lane. */
#define DEFINE_LIBM(T, element, f)                                                                 \
    element sin##f(element), cos##f(element);                                                      \
    OUT_OF_LINE real_##T by_lanes_##T(element (*function)(element), real_##T x) {                  \
        for (unsigned i = 0; i < sizeof x / sizeof x[0]; i++)                                      \
            x[i] = function(x[i]);                                                                 \
        return x;                                                                                  \
    }

#endif
