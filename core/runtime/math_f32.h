/* The common maths functions of vf32: within 3 ULP everywhere, denormals included, unless one says
 * otherwise. They are shaped by what bounds their speed, the number of instructions: where a
 * division can stand in for several multiplications, it runs beside the others for free. */
#ifndef KILN_CORE_RUNTIME_MATH_F32_H
#define KILN_CORE_RUNTIME_MATH_F32_H

#include "core/runtime/vector/math_common.h"

typedef vf32 real_f32;
typedef vi32 signed_f32;
typedef vu32 unsigned_f32;

#define FRACTION_BITS_f32 23
#define BIAS_f32 127
#define SMALLEST_NORMAL_f32 0x1p-126F
#define LN_2_HIGH_f32 0x1.62e4p-1F
#define LN_2_LOW_f32 0x1.7f7d1cp-20F
#define LARGEST_ANGLE_f32 0x1p18F

/* For |r| <= ln(2) / 2: k e^r; (e^r - 1 - r) / r^2; and, of z = r^2, (r coth(r / 2) - 2) / z. */
#define EXP_TIMES(k, r)                                                                            \
    HORNER_6(f32, r, k, (k)*0.99999946F, (k)*0.49999145F, (k)*0.16668174F, (k)*0.041898556F,       \
             (k)*0.008262658F)
#define EXPM1_TAIL_f32(r)                                                                          \
    HORNER_5(f32, r, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366262F, 0.0013870656F)
#define COTH_1 0.16666625F
#define COTH_2 (-0.0027667175F)

/* Of z = s^2, for |s| <= 0.172: (2 atanh(s) / s - 2) / z. */
#define ATANH_TAIL_f32(z) HORNER_3(f32, z, 0.66666778F, 0.39977346F, 0.29876095F)

/* Of z = r^2, for |r| <= pi / 4: (sin(r) / r - 1) / z, and cos(r). */
#define SINE_TAIL_f32(z) HORNER_3(f32, z, -0.16666652F, 0.008332013F, -0.0001949543F)
#define COSINE_f32(z) HORNER_5(f32, z, 1, -0.5F, 0.04166664F, -0.0013887127F, 2.441144e-05F)

DEFINE_LIBM(f32, float, f)
#ifndef HAS_SCALE
DEFINE_SCALE(f32)
#endif
DEFINE_EXPM1(f32)
DEFINE_LOGARITHMS(f32, i32)
#define log_f32(x) logarithm_f32(x, NATURAL)
#define log2_f32(x) logarithm_f32(x, 2)
#define log10_f32(x) logarithm_f32(x, 10)

/* 2^(n + 25) is a normal number even where a result is a denormal. At RAISED_LOWEST it becomes
 * exactly zero: a product that merely underflowed would take Intel's slow path at each masked
 * element. */
#define RAISED_ROUNDER ROUNDER(f32, BIAS_f32 + 25)
#define RAISED_LOWEST (-(BIAS_f32 + 25) * LN_2)

INLINE vf32 exp_f32(vf32 x) {
    x = AT_LEAST(f32, x, RAISED_LOWEST);
    vf32 sum = fma_f32(x, splat_f32(LOG2_E), RAISED_ROUNDER);
    vf32 n = sum - RAISED_ROUNDER;
    vf32 r = MINUS_LN_2_TIMES(f32, x, n);
    vf32 lowered = EXP_TIMES(0x1p-25F, r);
    vf32 y = lowered * POWER_OF_TWO(f32, sum);
    vbool is_large = gt_f32(x, splat_f32(64));
    if (IS_RARE(is_large)) {
        y = where_f32(is_large, lowered * POWER_OF_TWO(f32, sum - 64) * 0x1p64F, y);
        y = where_f32(gt_f32(x, splat_f32(89)), splat_f32(INFINITE), y);
    }
    return y;
}

INLINE vf32 exp2_f32(vf32 x) {
    x = CLAMP(f32, x, -2 * BIAS_f32, 128);
    vf32 n = x + ROUNDER(f32, 0) - ROUNDER(f32, 0);
    vf32 r = x - n;
    return scale_f32(
        HORNER_6(f32, r, 1, 0.6931468F, 0.24022236F, 0.055508975F, 0.00967179F, 0.0013223909F), n);
}

/* With ln 2 as one float, which adds |x| / 20 ULP: a tenth of what rounding x itself has cost. */
#define ROUGHLY_MINUS_LN_2_TIMES(x, n)                                                             \
    (HAS_FMA ? fma_f32(n, splat_f32(-LN_2), x) : MINUS_LN_2_TIMES(f32, x, n))

/* For x <= 0 or NaN. */
INLINE vf32 exp_nonpositive_f32(vf32 x) {
    x = AT_LEAST(f32, x, RAISED_LOWEST);
    vf32 sum = fma_f32(x, splat_f32(LOG2_E), RAISED_ROUNDER);
    vf32 r = ROUGHLY_MINUS_LN_2_TIMES(x, sum - RAISED_ROUNDER);
    return EXP_TIMES(0x1p-25F, r) * POWER_OF_TWO(f32, sum);
}

/* e^x / (e^x + 1), where e^r = (c + r) / (c - r) for c = r coth(r / 2). */
INLINE vf32 sigmoid_f32(vf32 x) {
    x = CLAMP(f32, x, RAISED_LOWEST, 20);
    vf32 sum = fma_f32(x, splat_f32(LOG2_E), RAISED_ROUNDER);
    vf32 n = sum - RAISED_ROUNDER;
    vf32 r = MINUS_LN_2_TIMES(f32, x, n);
    vf32 z = r * r;
    vf32 tail = HORNER_2(f32, z, COTH_1, COTH_2);
    vf32 above = (fma_f32(z, tail, r) + 2) * POWER_OF_TWO(f32, sum);
    vf32 below = fma_f32(z, tail, -r) + 2;
    return above / fma_f32(below, splat_f32(0x1p25F), above);
}

/* For results that are rounded to f16 or bf16: the same, to 2e-6 of its size. */
INLINE vf32 coarse_sigmoid_f32(vf32 x) {
    x = CLAMP(f32, x, RAISED_LOWEST, 20);
    vf32 sum = fma_f32(x, splat_f32(LOG2_E), RAISED_ROUNDER);
    vf32 r = ROUGHLY_MINUS_LN_2_TIMES(x, sum - RAISED_ROUNDER);
    vf32 c = HORNER_2(f32, r * r, 2.0000125F, 0.16625022F);
    vf32 above = (c + r) * POWER_OF_TWO(f32, sum);
    return above / fma_f32(c - r, splat_f32(0x1p25F), above);
}

/* m / (m + 2) for m = e^(2 |x|) - 1, where e^(2 r) = 1 + r / q for q = (r coth(r) - r) / 2. */
INLINE vf32 tanh_f32(vf32 x) {
    vf32 size = AT_MOST(f32, abs_f32(x), 10);
    vf32 sum = fma_f32(size, splat_f32(2 * LOG2_E), ROUNDER(f32, BIAS_f32));
    vf32 r = fma_f32(sum - ROUNDER(f32, BIAS_f32), splat_f32(-LN_2 / 2), size);
    vf32 z = r * r;
    vf32 q = fma_f32(fma_f32(HORNER_2(f32, z, COTH_1, 4 * COTH_2), r, splat_f32(-0.5)), r,
                     splat_f32(0.5));
    vf32 power = POWER_OF_TWO(f32, sum);
    vf32 m_times_q = fma_f32(q, power - 1, r * power);
    return FLIP_SIGN(f32, m_times_q / (m_times_q + (q + q)), sign_bit_f32(x));
}

/* Of z = x^2, for |x| < 4: (u / x - 1) / z. One more term makes up for rounding twice. */
#if HAS_FMA
#define ERF_TAIL(z)                                                                                \
    HORNER_8(f32, z, 0.3032853F, 0.07131952F, 0.011164875F, 0.0012878394F, 8.541506e-05F,          \
             2.1652542e-05F, -1.3429266e-06F, 1.9094286e-07F)
#else
#define ERF_TAIL(z)                                                                                \
    HORNER_9(f32, z, 0.30328724F, 0.07130057F, 0.01122206F, 0.0012116567F, 0.00013707533F,         \
             2.7479703e-06F, 2.3935172e-06F, -1.8047865e-07F, 1.4420036e-08F)
#endif

/* u / sqrt(u^2 + pi / 4), for an odd polynomial u. The form hides u's error as erf nears 1. */
INLINE vf32 erf_f32(vf32 x) {
#ifndef HAS_RSQRT_ESTIMATE
    x = CLAMP(f32, x, -4, 4);
#endif
    vf32 z = x * x;
    vf32 u = fma_f32(x * z, ERF_TAIL(z), x);
    vf32 square = fma_f32(u, u, splat_f32(0.7853981633974483));
#ifndef HAS_RSQRT_ESTIMATE
    return u / sqrt_f32(square);
#else
    /* One step of Newton's method, folded into the product with u. */
    vf32 estimate = rsqrt_estimate_f32(square);
    vf32 error = fma_f32(square * estimate, estimate * -0.5F, splat_f32(0.5));
    vf32 y = fma_f32(u, estimate, u * estimate * error);
    return copysign_f32(where_f32(gt_f32(z, splat_f32(15.25)), splat_f32(1), y), x);
#endif
}

/* gelu needs the normal distribution only to an absolute error, as 1 + erf gives it. The tail is
 * the square of a ratio of polynomials, cut off where it no longer counts. */
#define ONE_UNLESS_NEGATIVE(x) ((vf32)(~((vi32)(x) >> 31) & (vi32)splat_f32(1)))

/* To 2.5e-7. The cutoff is a root of the cubic, and has so few bits that nothing rounds there. */
INLINE vf32 normal_cdf_f32(vf32 x) {
    vf32 size =
        smaller_f32(splat_f32(5.3125F), abs_f32(x)); /* A NaN is left to the product with x. */
    vf32 above = fma_f32(size - 0x1.ecap3F, size, splat_f32(0x1.430ccp6F));
    above = fma_f32(above, size, splat_f32(-0x1.210484p7F));
    vf32 ratio = above / HORNER_6(f32, size, -204.36635F, 32.68583F, -25.003517F, 1.1783763F,
                                  -0.54418564F, -0.12859331F);
    return abs_f32(fma_f32(-ratio, ratio, ONE_UNLESS_NEGATIVE(x)));
}

/* The derivative of x * normal_cdf(x), to 4e-7. Its tail changes sign at 0.75. */
INLINE vf32 gelu_slope_f32(vf32 x) {
    vf32 size = abs_f32(x);
    vf32 above = fma_f32(size - 21.98105F, size, splat_f32(185.77116F));
    above = fma_f32(fma_f32(above, size, splat_f32(-716.7054F)), size, splat_f32(1066.1288F));
    vf32 below = HORNER_7(f32, size, 1307.2946F, -705.2307F, 376.8332F, -117.03257F, 29.712643F,
                          -4.417046F, 0.38227156F);
    vf32 ratio = above / below;
    return fma_f32(FLIP_SIGN(f32, size - 0.75179152F, sign_bit_f32(x)),
                   keep_f32(lt_f32(size, splat_f32(5.875F)), ratio * ratio),
                   ONE_UNLESS_NEGATIVE(x));
}

INLINE vf32 minus_quarter_turns_f32(vf32 x, vf32 n) {
#if HAS_FMA
    x = fma_f32(n, splat_f32(-0x1.921fb6p0F), x);
    x = fma_f32(n, splat_f32(0x1.777a5cp-25F), x);
    return fma_f32(n, splat_f32(0x1.ee59dap-50F), x);
#else
    doubles turns = __builtin_convertvector(n, doubles);
    doubles rest = __builtin_convertvector(x, doubles) - turns * 0x1.921fb544p0;
    return __builtin_convertvector(rest - turns * 0x1.0b4611a626331p-34, vf32);
#endif
}
DEFINE_SINE(f32, i32, sinf, cosf)

/* 2^(y log2(x)) in doubles, so that powers which a float can hold come out exact. */
INLINE vf32 positive_power_f32(vf32 x, vf32 y) {
    vf32 exponent;
    doubles m = __builtin_convertvector(split_f32(x, &exponent), doubles);
    doubles s = (m - 1) / (m + 1);
    doubles z = s * s;
    doubles series = 0.5770835802282286 + z * (0.4116729922784462 + z * 0.34072519814640884);
    series = 2.8853900817900637 + z * (0.9617966733679516 + z * series);
    doubles w = (__builtin_convertvector(exponent, doubles) + s * series) *
                __builtin_convertvector(y, doubles);

    vf32 n = round_f32(CLAMP(f32, __builtin_convertvector(w, vf32), -200, 200));
    doubles r = w - __builtin_convertvector(n, doubles);
    series = 0.0013333449696229143 + r * (0.0001546762103755946 + r * 1.5310311129163243e-05);
    series = 0.05550410942117383 + r * (0.009618035210250482 + r * series);
    series = 1 + r * (0.6931471805457046 + r * (0.24022651088836228 + r * series));
    vbool is_clamped = eq_f32(abs_f32(n), splat_f32(200));
    return scale_f32(where_f32(is_clamped, splat_f32(1), __builtin_convertvector(series, vf32)), n);
}
DEFINE_POWER(f32)

#endif
