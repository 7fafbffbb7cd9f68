/* The less common maths functions. Those of f64 are within 5 ULP. Floats have inverse trigonometric
 * functions of their own, within 3 ULP; for the rest they are widened, and come out within 1. */
#ifndef KILN_CORE_RUNTIME_MATH_RARE_H
#define KILN_CORE_RUNTIME_MATH_RARE_H

#include "core/runtime/math_f32.h"
#include "core/runtime/math_f64.h"

#define PI_HIGH_f32 3.14159274F
#define PI_LOW_f32 (-8.742278e-8F)
#define PI_HIGH_rf64 3.141592653589793
#define PI_LOW_rf64 1.2246467991473532e-16
#define PI_MINUS(T, share, angle) (PI_LOW_##T * (share) - (angle) + PI_HIGH_##T * (share))

#define HUGE_ARGUMENT 0x1p60 /* Where 1 is lost beside it. */

#define IS_ABOVE(x, limit) COMPARE(rf64, LT, splat_rf64(limit), x)

INLINE rf64 tan_rf64(rf64 x) {
    return sin_rf64(x) / cos_rf64(x);
}

/* Of t in [0, 1]. */
INLINE vf32 octant_angle_f32(vf32 t) {
    vf32 z = t * t;
    vf32 tail = HORNER_8(f32, z, -0.3333318F, 0.19994238F, -0.14214255F, 0.1067685F, -0.07572123F,
                         0.043413777F, -0.01647431F, 0.002943402F);
    return fma_f32(t * z, tail, t);
}

/* The upper half is measured from pi / 4. */
INLINE rf64 octant_angle_rf64(rf64 t) {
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
    return where_rf64(is_upper, PI_MINUS(rf64, 0.25, -angle), angle);
}

#define DEFINE_ATAN2(T, SIGNED)                                                                    \
    OUT_OF_LINE real_##T atan2_##T(real_##T y, real_##T x) {                                       \
        real_##T zero = splat_##T(0);                                                              \
        real_##T rise = abs_##T(y);                                                                \
        real_##T run = abs_##T(x);                                                                 \
        __auto_type is_steep = COMPARE(T, LT, run, rise);                                          \
        real_##T t = where_##T(is_steep, run, rise) / where_##T(is_steep, rise, run);              \
        real_##T diagonal = where_##T(COMPARE(T, EQ, rise, zero), zero, splat_##T(1));             \
        real_##T angle = octant_angle_##T(where_##T(COMPARE(T, EQ, rise, run), diagonal, t));      \
        angle = where_##T(is_steep, PI_MINUS(T, 0.5F, angle), angle);                              \
        __auto_type is_left = COMPARE(SIGNED, LT, (signed_##T)x, (signed_##T)zero);                \
        return copysign_##T(where_##T(is_left, PI_MINUS(T, 1, angle), angle), y);                  \
    }
DEFINE_ATAN2(f32, i32)
DEFINE_ATAN2(rf64, ri64)

/* asin(size) up to 1/2. Beyond, half of acos(size), which is asin(sqrt((1 - size) / 2)). */
INLINE vf32 small_arc(vf32 size, vbool is_beyond) {
    vf32 z = where_f32(is_beyond, (1 - size) * 0.5F, size * size);
    vf32 sine = where_f32(is_beyond, sqrt_f32(z), size);
    vf32 tail = HORNER_5(f32, z, 0.16666745F, 0.07495614F, 0.04543321F, 0.02435402F, 0.04187729F);
    return fma_f32(sine * z, tail, sine);
}

INLINE vf32 asin_f32(vf32 x) {
    vbool is_beyond = gt_f32(abs_f32(x), splat_f32(0.5));
    vf32 arc = small_arc(abs_f32(x), is_beyond);
    return copysign_f32(where_f32(is_beyond, PI_HIGH_f32 / 2 - (arc + arc) + PI_LOW_f32 / 2, arc),
                        x);
}

INLINE vf32 acos_f32(vf32 x) {
    vbool is_beyond = gt_f32(abs_f32(x), splat_f32(0.5));
    vf32 arc = small_arc(abs_f32(x), is_beyond);
    vf32 end = where_f32(lt_f32(x, splat_f32(0)), PI_MINUS(f32, 1, arc + arc), arc + arc);
    return where_f32(is_beyond, end, PI_MINUS(f32, 0.5F, copysign_f32(arc, x)));
}

#define atan_f32(x) atan2_f32(x, splat_f32(1))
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

#define DEFINE_RARE_F64(name)                                                                      \
    OUT_OF_LINE rf64 name##_of_register(rf64 x) {                                                  \
        return name##_rf64(x);                                                                     \
    }                                                                                              \
    UNARY_64(f64, name, name##_of_register(a))

#define DEFINE_RARE(name)                                                                          \
    DEFINE_RARE_F64(name)                                                                          \
    INLINE vf32 name##_f32(vf32 x) {                                                               \
        return cast_f64_f32(name##_f64(cast_f32_f64(x)));                                          \
    }

DEFINE_RARE_F64(asin)
DEFINE_RARE_F64(acos)
DEFINE_RARE_F64(atan)
DEFINE_RARE(tan)
DEFINE_RARE(sinh)
DEFINE_RARE(cosh)
DEFINE_RARE(asinh)
DEFINE_RARE(acosh)
DEFINE_RARE(atanh)
DEFINE_RARE(erfc)
DEFINE_RARE(lgamma)
BINARY_64(f64, atan2, atan2_rf64(a, b))
BINARY_64(f64, hypot, hypot_rf64(a, b))
#define hypot_f32(x, y) cast_f64_f32(hypot_f64(cast_f32_f64(x), cast_f32_f64(y)))

#endif
