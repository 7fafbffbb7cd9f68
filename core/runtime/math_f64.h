/* The common maths functions of vf64: within 3 ULP everywhere, denormals included. Each is written
 * for one register and applied to both. */
#ifndef KILN_CORE_RUNTIME_MATH_F64_H
#define KILN_CORE_RUNTIME_MATH_F64_H

#include "core/runtime/vector/math_common.h"

typedef rf64 real_rf64;
typedef ri64 signed_rf64;
typedef ru64 unsigned_rf64;

#define FRACTION_BITS_rf64 52
#define BIAS_rf64 1023
#define SMALLEST_NORMAL_rf64 0x1p-1022
#define LN_2_HIGH_rf64 0x1.62e42feep-1
#define LN_2_LOW_rf64 0x1.a39ef35793c76p-33
#define LARGEST_ANGLE_rf64 0x1p19

/* A long polynomial as two in x^2, which halves the time that its last step waits. */
#define EVEN_AND_ODD(x, even, odd) fma_rf64(odd, x, even)

/* The same functions, on the same intervals, as in math_f32.h. */
#define EXPM1_TAIL_rf64(r)                                                                         \
    EVEN_AND_ODD(r,                                                                                \
                 HORNER_6(rf64, (r) * (r), 0.5, 0.04166666666666668, 0.0013888888888876649,        \
                          2.4801587342266567e-05, 2.755725777989389e-07, 2.091994149914694e-09),   \
                 HORNER_5(rf64, (r) * (r), 0.16666666666666677, 0.008333333333321428,              \
                          0.00019841269886633755, 2.755724369975914e-06, 2.51092153493155e-08))
#define ATANH_TAIL_rf64(z)                                                                         \
    HORNER_7(rf64, z, 0.6666666666666736, 0.39999999999405483, 0.28571428744061894,                \
             0.2222219842615115, 0.18183571057438272, 0.15313895728483762, 0.14797363507787417)
#define SINE_TAIL_rf64(z)                                                                          \
    HORNER_6(rf64, z, -0.1666666666666663, 0.008333333333321945, -0.00019841269829484602,          \
             2.7557313591087473e-06, -2.5050743528446678e-08, 1.589600004563979e-10)
#define COSINE_rf64(z)                                                                             \
    HORNER_8(rf64, z, 1, -0.5, 0.041666666666666595, -0.0013888888888873433,                       \
             2.480158728908928e-05, -2.755731424682583e-07, 2.0875709750943726e-09,                \
             -1.1358980662738733e-11)

DEFINE_LIBM(rf64, double, )
#ifndef HAS_SCALE
DEFINE_SCALE(rf64)
#endif
DEFINE_EXPM1(rf64)
DEFINE_LOGARITHMS(rf64, ri64)

/* 2^n e^(high + low), where the sum is within ln(2) / 2 of zero. */
INLINE rf64 scaled_exp_rf64(rf64 high, rf64 low, rf64 n) {
    rf64 r = high + low;
    return scale_rf64(high + fma_rf64(r * r, EXPM1_TAIL_rf64(r), low) + 1, n);
}

/* e^(x + low), for a `low` that is at most a few of x's last places. */
INLINE rf64 exp_of_sum_rf64(rf64 x, rf64 low) {
    x = CLAMP(rf64, x, -2 * BIAS_rf64 * LN_2, 710);
    rf64 rounder = ROUNDER(rf64, 2 * BIAS_rf64);
    rf64 n = fma_rf64(x, splat_rf64(LOG2_E), rounder) - rounder;
    return scaled_exp_rf64(fma_rf64(n, splat_rf64(-LN_2_HIGH_rf64), x),
                           fma_rf64(n, splat_rf64(-LN_2_LOW_rf64), low), n);
}
#define exp_rf64(x) exp_of_sum_rf64(x, splat_rf64(0))

INLINE rf64 exp2_rf64(rf64 x) {
    x = CLAMP(rf64, x, -2 * BIAS_rf64, 1024);
    rf64 n = round_rf64(x);
    return scaled_exp_rf64((x - n) * LN_2, splat_rf64(0), n);
}

INLINE rf64 sigmoid_rf64(rf64 x) {
    rf64 power = exp_rf64(-abs_rf64(x));
    return where_rf64(COMPARE(rf64, LT, x, splat_rf64(0)), power, splat_rf64(1)) / (power + 1);
}

INLINE rf64 tanh_rf64(rf64 x) {
    rf64 m = expm1_rf64(AT_MOST(rf64, abs_rf64(x), 20) * 2);
    return copysign_rf64(m / (m + 2), x);
}

/* For |x| < 40 and a result that is small in a sum, so that one float serves as ln 2. */
INLINE rf64 moderate_exp_rf64(rf64 x) {
    rf64 sum = fma_rf64(x, splat_rf64(LOG2_E), ROUNDER(rf64, BIAS_rf64));
    rf64 r = fma_rf64(sum - ROUNDER(rf64, BIAS_rf64), splat_rf64(-LN_2), x);
    return fma_rf64(r * r, EXPM1_TAIL_rf64(r), r + 1) * POWER_OF_TWO(rf64, sum);
}

/* An odd polynomial below 1. From there on, erfc(x) e^(x^2) is smooth in (x - 3) / (x + 3). */
INLINE rf64 erf_rf64(rf64 x) {
    rf64 size = AT_MOST(rf64, abs_rf64(x), 6);
    rf64 z = size * size;
    rf64 tail = EVEN_AND_ODD(
        z,
        HORNER_6(rf64, z * z, 0.12837916709551256, 0.11283791670943219, 0.005223977605728959,
                 0.00012055293465100817, 1.6447154840687233e-06, 1.3712627928136303e-08),
        HORNER_6(rf64, z * z, -0.3761263890318347, -0.026866170643026568, -0.0008548325919647471,
                 -1.4924712507297618e-05, -1.6206608148777194e-07, -7.783070422855495e-10));
    rf64 t = (size - 3) / (size + 3) + 0.25;
    rf64 scaled = EVEN_AND_ODD(
        t,
        HORNER_7(rf64, t * t, 0.2785600956364385, 0.38910826666330117, 0.10560637858131786,
                 0.0019827118633678853, -0.0005026646336371626, 6.21744874079278e-05,
                 -6.442508162508918e-06),
        HORNER_6(rf64, t * t, -0.48216123956864265, -0.23823134313975067, -0.02933938069617789,
                 0.0018737889059011526, -0.00012837394368461565, 1.3340757798909104e-05));
    rf64 near = fma_rf64(size, tail, size);
    rf64 far = fma_rf64(-scaled, moderate_exp_rf64(-z), splat_rf64(1));
    return copysign_rf64(where_rf64(COMPARE(rf64, LT, size, splat_rf64(1)), near, far), x);
}

/* The first two products are exact even without fma. */
INLINE rf64 minus_quarter_turns_rf64(rf64 x, rf64 n) {
    x = fma_rf64(n, splat_rf64(-0x1.921fb544p0), x);
    x = fma_rf64(n, splat_rf64(-0x1.0b4611a6p-34), x);
    return fma_rf64(n, splat_rf64(-0x1.3198a2e037073p-69), x);
}
DEFINE_SINE(rf64, ri64, sin, cos)

#if HAS_FMA
/* A number to twice the precision: high + low. */
typedef struct {
    rf64 high, low;
} Precise;

/* a is zero or the larger. */
INLINE Precise precise_sum(rf64 a, rf64 b) {
    rf64 sum = a + b;
    return (Precise){sum, a - sum + b};
}

INLINE Precise precise_product(Precise a, Precise b) {
    rf64 product = a.high * b.high;
    rf64 low = fma_rf64(a.high, b.high, -product);
    return (Precise){product, fma_rf64(a.high, b.low, fma_rf64(a.low, b.high, low))};
}

/* log(x) to some 64 bits, since the exponential magnifies its error up to 700 times. */
INLINE Precise precise_log(rf64 x) {
    rf64 exponent;
    rf64 m = split_rf64(x, &exponent);
    rf64 above = m - 1;
    Precise below = precise_sum(splat_rf64(2), above);
    Precise s = {above / below.high, splat_rf64(0)};
    s.low = fma_rf64(-s.high, below.low, fma_rf64(-s.high, below.high, above)) / below.high;

    Precise z = precise_product(s, s);
    rf64 rest =
        HORNER_7(rf64, z.high, 0.4000000000000237, 0.2857142857005262, 0.22222222527208363,
                 0.18181783800571044, 0.15386780897849545, 0.1325631622924889, 0.13200622658578537);
    Precise series =
        precise_sum(splat_rf64(2.0 / 3), fma_rf64(z.high, rest, splat_rf64(0x1.5555555555555p-55)));
    Precise tail = precise_product(precise_product(z, s), series);

    Precise head = precise_sum(exponent * LN_2_HIGH_rf64, s.high * 2);
    Precise whole = precise_sum(head.high, tail.high);
    rf64 low = head.low + whole.low + tail.low + s.low * 2 + exponent * LN_2_LOW_rf64;
    return precise_sum(whole.high, low);
}

INLINE rf64 positive_power_rf64(rf64 x, rf64 y) {
    Precise w = precise_product(precise_log(x), (Precise){y, splat_rf64(0)});
    rbool is_in_range = COMPARE(rf64, LT, abs_rf64(w.high), splat_rf64(1000));
    return exp_of_sum_rf64(w.high, where_rf64(is_in_range, w.low, splat_rf64(0)));
}
DEFINE_POWER(rf64)
#else
double pow(double, double);

OUT_OF_LINE rf64 pow_rf64(rf64 x, rf64 y) {
    return (rf64){pow(x[0], y[0]), pow(x[1], y[1])};
}
#endif

UNARY_64(f64, exp, exp_rf64(a))
UNARY_64(f64, exp2, exp2_rf64(a))
UNARY_64(f64, expm1, expm1_rf64(a))
UNARY_64(f64, log, logarithm_rf64(a, NATURAL))
UNARY_64(f64, log2, logarithm_rf64(a, 2))
UNARY_64(f64, log10, logarithm_rf64(a, 10))
UNARY_64(f64, log1p, log1p_rf64(a))
UNARY_64(f64, sin, sin_rf64(a))
UNARY_64(f64, cos, cos_rf64(a))
UNARY_64(f64, tanh, tanh_rf64(a))
UNARY_64(f64, sigmoid, sigmoid_rf64(a))
BINARY_64(f64, pow, pow_rf64(a, b))
#define exp_nonpositive_f64(x) exp_f64(x)

OUT_OF_LINE vf64 erf_f64(vf64 x) {
    return (vf64){erf_rf64(x.low), erf_rf64(x.high)};
}

#endif
