/* The less common maths functions. Each is written once, out of line, on a register of f64, where
 * it is within 5 ULP; floats are widened, and so come out within 1. */
#ifndef KILN_CORE_RUNTIME_MATH_RARE_H
#define KILN_CORE_RUNTIME_MATH_RARE_H

#include "core/runtime/math_f64.h"

#define PI_HIGH 3.141592653589793
#define PI_LOW 1.2246467991473532e-16
#define HUGE_ARGUMENT 0x1p60 /* Where 1 is lost beside it. */

#define IS_ABOVE(x, limit) COMPARE(rf64, LT, splat_rf64(limit), x)

INLINE rf64 tan_rf64(rf64 x) {
    return sin_rf64(x) / cos_rf64(x);
}

/* Mirrored into the first octant; its upper half is measured from pi / 4. */
OUT_OF_LINE rf64 atan2_rf64(rf64 y, rf64 x) {
    rf64 rise = abs_rf64(y);
    rf64 run = abs_rf64(x);
    rbool is_steep = COMPARE(rf64, LT, run, rise);
    rf64 t = where_rf64(is_steep, run, rise) / where_rf64(is_steep, rise, run);
    rf64 diagonal = where_rf64(IS_ABOVE(rise, 0), splat_rf64(1), splat_rf64(0));
    t = where_rf64(COMPARE(rf64, EQ, rise, run), diagonal, t);

    rbool is_upper = IS_ABOVE(t, 0.4142);
    t = where_rf64(is_upper, (t - 1) / (t + 1), t);
    rf64 z = t * t;
    rf64 tail = EVEN_AND_ODD(
        z,
        HORNER_6(rf64, z * z, -0.33333333333333187, -0.14285714279986597, -0.09090897515241662,
                 -0.06663062309941176, -0.05038100658075029, -0.017877100375289737),
        HORNER_5(rf64, z * z, 0.19999999999951162, 0.11111110774144878, 0.07692056255697968,
                 0.05847605344757269, 0.03803562211549746));
    rf64 angle = fma_rf64(t * z, tail, t);

    angle = where_rf64(is_upper, angle + PI_LOW / 4 + PI_HIGH / 4, angle);
    angle = where_rf64(is_steep, PI_LOW / 2 - angle + PI_HIGH / 2, angle);
    angle = where_rf64(COMPARE(ri64, LT, (ri64)x, (ri64){0}), PI_LOW - angle + PI_HIGH, angle);
    return copysign_rf64(angle, y);
}

#define atan_rf64(x) atan2_rf64(x, splat_rf64(1))
#define OTHER_SIDE(x) sqrt_rf64(HAS_FMA ? fma_rf64(-(x), x, splat_rf64(1)) : (1 - (x)) * (1 + (x)))
#define asin_rf64(x) atan2_rf64(x, OTHER_SIDE(x))
#define acos_rf64(x) atan2_rf64(OTHER_SIDE(x), x)

/* The result, unless e^size overflows sooner than its half does. */
INLINE rf64 unless_near_overflow(rf64 size, rf64 result) {
    rbool is_near = IS_ABOVE(size, 709);
    if (!IS_RARE(is_near))
        return result;
    return where_rf64(is_near, exp_rf64(size - 2) * 3.694528049465325, result); /* e^2 / 2 */
}

INLINE rf64 sinh_rf64(rf64 x) {
    rf64 m = expm1_rf64(abs_rf64(x));
    return copysign_rf64(unless_near_overflow(abs_rf64(x), (m + m / (m + 1)) * 0.5), x);
}

INLINE rf64 cosh_rf64(rf64 x) {
    rf64 power = exp_rf64(abs_rf64(x));
    return unless_near_overflow(abs_rf64(x), (power + 1 / power) * 0.5);
}

/* log(1 + excess), which is log(2 size) where the excess could overflow. */
INLINE rf64 area_of(rf64 size, rf64 excess) {
    rbool is_huge = IS_ABOVE(size, HUGE_ARGUMENT);
    rf64 area = log1p_rf64(where_rf64(is_huge, size, excess));
    return where_rf64(is_huge, area + LN_2, area);
}

INLINE rf64 asinh_rf64(rf64 x) {
    rf64 size = abs_rf64(x);
    rf64 root = sqrt_rf64(fma_rf64(x, x, splat_rf64(1)));
    return copysign_rf64(area_of(size, size + x * x / (root + 1)), x);
}

INLINE rf64 acosh_rf64(rf64 x) {
    rf64 above = x - 1;
    return area_of(x, above + sqrt_rf64(above * (abs_rf64(x) + 1)));
}

INLINE rf64 atanh_rf64(rf64 x) {
    rf64 size = abs_rf64(x);
    return copysign_rf64(log1p_rf64((size + size) / (1 - size)) * 0.5, x);
}

/* Scaled by a power of two, so that the squares stay in range and whole results are exact. */
INLINE rf64 hypot_rf64(rf64 x, rf64 y) {
    rf64 size = larger_rf64(abs_rf64(x), abs_rf64(y));
    rf64 scale = where_rf64(IS_ABOVE(size, 0x1p-400), splat_rf64(1), splat_rf64(0x1p700));
    scale = where_rf64(IS_ABOVE(size, 0x1p400), splat_rf64(0x1p-700), scale);
    rf64 length = sqrt_rf64(fma_rf64(x * scale, x * scale, y * scale * (y * scale))) / scale;
    rbool is_infinite = IS_ABOVE(abs_rf64(x), __DBL_MAX__) | IS_ABOVE(abs_rf64(y), __DBL_MAX__);
    return where_rf64(is_infinite, splat_rf64(INFINITE), length);
}

double erfc(double);
double lgamma_r(double, int *);

/* lgamma itself writes a global variable. */
OUT_OF_LINE double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

#define erfc_rf64(x) by_lanes_rf64(erfc, x)
#define lgamma_rf64(x) by_lanes_rf64(log_gamma, x)

#define DEFINE_RARE(name)                                                                          \
    OUT_OF_LINE rf64 name##_of_register(rf64 x) {                                                  \
        return name##_rf64(x);                                                                     \
    }                                                                                              \
    UNARY_64(f64, name, name##_of_register(a))                                                     \
    INLINE vf32 name##_f32(vf32 x) {                                                               \
        return cast_f64_f32(name##_f64(cast_f32_f64(x)));                                          \
    }

#define DEFINE_RARE_BINARY(name)                                                                   \
    BINARY_64(f64, name, name##_rf64(a, b))                                                        \
    INLINE vf32 name##_f32(vf32 x, vf32 y) {                                                       \
        return cast_f64_f32(name##_f64(cast_f32_f64(x), cast_f32_f64(y)));                         \
    }

DEFINE_RARE(tan)
DEFINE_RARE(asin)
DEFINE_RARE(acos)
DEFINE_RARE(atan)
DEFINE_RARE(sinh)
DEFINE_RARE(cosh)
DEFINE_RARE(asinh)
DEFINE_RARE(acosh)
DEFINE_RARE(atanh)
DEFINE_RARE(erfc)
DEFINE_RARE(lgamma)
DEFINE_RARE_BINARY(atan2)
DEFINE_RARE_BINARY(hypot)

#endif
