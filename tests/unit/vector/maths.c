/* The maths functions against libm at a higher precision. */
#include "core/runtime/math_f32.h"
#include "core/runtime/math_rare.h"
#include "tests/unit/vector/check.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define sigmoid(x) (1 / (1 + exp(-(x))))
#define sigmoidl(x) (1 / (1 + expl(-(x))))
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtl(x) (1 / sqrtl(x))
#define exp_nonpositive(x) exp(x)
#define exp_nonpositivel(x) expl(x)

#define COMMON(X)                                                                                  \
    X(exp)                                                                                         \
    X(exp2)                                                                                        \
    X(expm1)                                                                                       \
    X(log)                                                                                         \
    X(log2)                                                                                        \
    X(log10) X(log1p) X(sqrt) X(rsqrt) X(sin) X(cos) X(tanh) X(erf) X(sigmoid) X(exp_nonpositive)
#define ARCS(X) X(asin) X(acos) X(atan)
#define RARE(X) X(tan) X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(erfc) X(lgamma)

typedef struct {
    const char *name;
    vf32 (*f32)(vf32, vf32);
    vf64 (*f64)(vf64, vf64);
    double (*reference)(double, double);
    long double (*long_reference)(long double, long double);
    double f32_bound, f64_bound; /* In ULP. */
    int samples;
} Function;

#define ADAPTERS(name, ...)                                                                        \
    static vf32 run_##name##_f32(vf32 x, __attribute__((unused)) vf32 y) {                         \
        return name##_f32(__VA_ARGS__);                                                            \
    }                                                                                              \
    static vf64 run_##name##_f64(vf64 x, __attribute__((unused)) vf64 y) {                         \
        return name##_f64(__VA_ARGS__);                                                            \
    }                                                                                              \
    static double true_##name(double x, __attribute__((unused)) double y) {                        \
        return name(__VA_ARGS__);                                                                  \
    }                                                                                              \
    static long double long_##name(long double x, __attribute__((unused)) long double y) {         \
        return name##l(__VA_ARGS__);                                                               \
    }
#define UNARY_ADAPTERS(name) ADAPTERS(name, x)
COMMON(UNARY_ADAPTERS)
ARCS(UNARY_ADAPTERS)
RARE(UNARY_ADAPTERS)
ADAPTERS(pow, x, y)
ADAPTERS(atan2, x, y)
ADAPTERS(hypot, x, y)

#define ROW(name, ...)                                                                             \
    {#name, run_##name##_f32, run_##name##_f64, true_##name, long_##name, __VA_ARGS__},
#define COMMON_ROW(name) ROW(name, 3, 3, 1 << 14)
#define ARC_ROW(name) ROW(name, 3, 5, 1 << 12)
#define RARE_ROW(name) ROW(name, 1, 5, 1 << 11)
static const Function unary_functions[] = {COMMON(COMMON_ROW) ARCS(ARC_ROW) RARE(RARE_ROW)};
static const Function binary_functions[] = {COMMON_ROW(pow) ARC_ROW(atan2) RARE_ROW(hypot)};

static const double edges[] = {
    0,      1,       0.5,     2,       3,       10,     INFINITY, NAN,   FLT_MIN,      FLT_MAX,
    1e-45,  1e-40,   DBL_MIN, DBL_MAX, 5e-324,  1e-310, 1e-20,    1e-8,  1 - 0x1p-24,  1 + 0x1p-23,
    88.72,  88.73,   87.4,    103.9,   104.1,   127.9,  128,      149.5, 709.78,       709.79,
    745.1,  745.2,   1023.9,  1074.5,  M_PI,    M_PI_2, 0x1p18,   1e6,   0x1p24 - 1.0, 0x1p53 - 1,
    0x1p70, M_SQRT2, 3.9,     4,       0.34657, 17,     40,       200};

/* Infinities, NaN and the sign of zero must be exactly right. */
static double error_f32(float found, double wanted) {
    float rounded = (float)wanted;
    if (!isfinite(found) || !isfinite(rounded) || wanted == 0)
        return same_number(found, rounded) ? 0 : INFINITY;
    union {
        double value;
        uint64_t bits;
    } binade = {wanted};
    binade.bits &= 0x7FF0000000000000;
    return fabs(found - wanted) * 0x1p23 / (binade.value < FLT_MIN ? FLT_MIN : binade.value);
}

static double error_f64(double found, long double wanted) {
    double rounded = (double)wanted;
    if (!isfinite(found) || !isfinite(rounded) || wanted == 0)
        return same_number(found, rounded) ? 0 : INFINITY;
    int exponent = ilogbl(wanted) < DBL_MIN_EXP ? DBL_MIN_EXP - 1 : ilogbl(wanted);
    return (double)ldexpl(fabsl(found - wanted), DBL_MANT_DIG - 1 - exponent);
}

static void check_lanes(const Function *function, const double *x, const double *y) {
    bool is_nonpositive = function->f32 == run_exp_nonpositive_f32;
    vf64 wide_x = load_f64(x, LANES);
    vf64 wide_y = load_f64(y, LANES);
    if (is_nonpositive)
        wide_x = neg_f64(abs_f64(wide_x));
    vf32 narrow_x = cast_f64_f32(wide_x);
    vf32 narrow_y = cast_f64_f32(wide_y);
    vf32 narrow = function->f32(narrow_x, narrow_y);
    vf64 wide = function->f64(wide_x, wide_y);
    for (int i = 0; i < LANES; i++) {
        double slack = is_nonpositive && isfinite(narrow_x[i]) ? -narrow_x[i] / 20 : 0;
        double error = error_f32(narrow[i], function->reference(narrow_x[i], narrow_y[i]));
        if (error > function->f32_bound + slack)
            fail("%s_f32(%a, %a) = %a: %g ULP", function->name, narrow_x[i], narrow_y[i], narrow[i],
                 error);
        double at = lane_f64(wide_x, i);
        error = error_f64(lane_f64(wide, i), function->long_reference(at, y[i]));
        if (error > function->f64_bound)
            fail("%s_f64(%a, %a) = %a: %g ULP", function->name, at, y[i], lane_f64(wide, i), error);
    }
}

static double edge(int i) {
    return i % 2 ? -edges[i / 2 % COUNT(edges)] : edges[i / 2 % COUNT(edges)];
}

/* Mostly where the functions change, but with every exponent now and then. */
static double sample(void) {
    static const int spreads[] = {2, 4, 11, 24, 150, 1075};
    int spread = spreads[random_below(COUNT(spreads))];
    double size =
        ldexp(1 + (double)(random_bits() >> 12) * 0x1p-52, (int)random_below(2 * spread) - spread);
    return random_below(2) ? -size : size;
}

/* Most exponents would only overflow or underflow. */
static double exponent_for(double base) {
    double exponent = (double)(random_below(2001) - 1000) / log2(fabs(base));
    exponent /= random_below(2) ? 8 : 1;
    return base < 0 ? rint(exponent) : exponent;
}

static void check_function(const Function *function, bool is_binary) {
    double x[LANES];
    double y[LANES];
    int signed_edges = 2 * COUNT(edges);
    for (int first = 0; first < signed_edges * (is_binary ? signed_edges : 1); first += LANES) {
        for (int i = 0; i < LANES; i++) {
            x[i] = edge(first + i);
            y[i] = edge((first + i) / signed_edges);
        }
        check_lanes(function, x, y);
    }
    for (int first = 0; first < function->samples; first += LANES) {
        bool is_positive = random_below(4) == 0;
        for (int i = 0; i < LANES; i++) {
            x[i] = is_positive ? fabs(sample()) : sample();
            y[i] = is_binary && i % 4 ? exponent_for(x[i]) : sample();
        }
        check_lanes(function, x, y);
    }
}

static void expect_exactly(const char *name, vf32 narrow, vf64 wide, double wanted) {
    if (fabs(wanted) <= 0x1p24 && narrow[0] != wanted)
        fail("%s_f32 gives %a for exactly %a", name, narrow[0], wanted);
    if (lane_f64(wide, 0) != wanted)
        fail("%s_f64 gives %a for exactly %a", name, lane_f64(wide, 0), wanted);
}

#define EXACTLY(name, x, y, wanted)                                                                \
    expect_exactly(#name, run_##name##_f32(splat_f32(x), splat_f32(y)),                            \
                   run_##name##_f64(splat_f64(x), splat_f64(y)), wanted)

/* Programs compare these for equality, or round them down. */
static void check_exact_values(void) {
    EXACTLY(exp, 0, 0, 1);
    EXACTLY(exp_nonpositive, 0, 0, 1);
    EXACTLY(cosh, 0, 0, 1);
    EXACTLY(hypot, 5, 12, 13);
    EXACTLY(cos, 0, 0, 1);
    EXACTLY(sigmoid, 0, 0, 0.5);
    EXACTLY(expm1, -INFINITY, 0, -1);
    for (int exponent = 0; exponent < 1000; exponent += 7) {
        double x = ldexp(40, exponent);
        EXACTLY(sigmoid, x, 0, 1);
        EXACTLY(tanh, x, 0, 1);
        EXACTLY(erf, x, 0, 1);
        EXACTLY(erf, -x, 0, -1);
    }
    for (int n = -149; n < 128; n++) {
        EXACTLY(exp2, n, 0, ldexp(1, n));
        EXACTLY(log2, ldexp(1, n), 0, n);
    }
    for (int n = 0; n <= 10; n++)
        EXACTLY(log10, pow(10, n), 0, n);
    for (int64_t base = 2; base < 200; base++) {
        int n = 1;
        for (int64_t power = base; power < 1LL << 53; power *= base, n++)
            EXACTLY(pow, base, n, (double)power);
        EXACTLY(pow, base * base, 0.5, (double)base);
    }
}

static void check_activations(vf32 x) {
    vf32 cdf = normal_cdf_f32(x);
    vf32 slope = gelu_slope_f32(x);
    vf32 gate = coarse_sigmoid_f32(x);
    for (int i = 0; i < LANES; i++) {
        double at = x[i];
        double true_cdf = erfc(-at * M_SQRT1_2) / 2;
        double true_slope = true_cdf + at * exp(-at * at / 2) / sqrt(2 * M_PI);
        if (isfinite(at) ? !(fabs(slope[i] - true_slope) <= 4e-7) : !isnan(slope[i]))
            fail("gelu_slope(%a) = %a", at, slope[i]);
        if (!isnan(at) && !(fabs(at) < 6 ? fabs(cdf[i] - true_cdf) <= 2.5e-7 : cdf[i] == (at > 0)))
            fail("normal_cdf(%a) = %a", at, cdf[i]);
        if (error_f32(gate[i], sigmoid(at)) > 16)
            fail("coarse_sigmoid(%a) = %a", at, gate[i]);
    }
}

void check_maths(void) {
    for (int i = 0; i < 2 * COUNT(edges); i++)
        check_activations(splat_f32(edge(i)));
    for (int i = 0; i < 1 << 15; i += LANES)
        check_activations((cast_i32_f32(ramp_i32(i, 1)) - 0x1p14F) * (i / 16 % 8 ? 4e-4F : 7e-3F));
    for (int i = 0; i < COUNT(unary_functions); i++)
        check_function(&unary_functions[i], false);
    for (int i = 0; i < COUNT(binary_functions); i++)
        check_function(&binary_functions[i], true);
    check_exact_values();
}

/* Whether some lane may be wrong by over `ulps`, as the f64 function, checked above, sees it. */
static bool may_exceed(vf32 found, vf64 wanted, double ulps) {
    vf32 rounded = cast_f64_f32(wanted);
    vf32 binade = (vf32)((vu32)cast_f64_f32(mul_f64(wanted, splat_f64(1 - 0x1p-23))) & 0x7F800000);
    vf64 error = abs_f64(sub_f64(cast_f32_f64(found), wanted));
    vf32 scaled =
        cast_f64_f32(div_f64(error, cast_f32_f64(larger_f32(binade, splat_f32(FLT_MIN)))));
    vbool is_same =
        eq_u32((vu32)found, (vu32)rounded) | (ne_f32(found, found) & ne_f32(rounded, rounded));
    return any_lane(bitwise_not_bool(is_same | lt_f32(scaled, splat_f32(ulps * 0x1p-23))));
}

/* libm, which is ten times slower, judges each register that could hold the worst error. */
static void sweep(const Function *function) {
    double worst = 0.5;
    float worst_at = 0;
    uint64_t first = function->f32 == run_exp_nonpositive_f32 ? 1ULL << 31 : 0;
    for (uint64_t bits = first; bits < 1ULL << 32; bits += LANES) {
        vf32 x = (vf32)ramp_i32(bits, 1);
        vf32 y = function->f32(x, x);
        if (!may_exceed(y, function->f64(cast_f32_f64(x), splat_f64(0)), worst - 0.001))
            continue;
        for (int i = 0; i < LANES; i++) {
            double error = error_f32(y[i], function->reference(x[i], 0));
            if (error > worst) {
                worst = error;
                worst_at = x[i];
            }
        }
    }
    printf("%-16s %.3f ULP at %a\n", function->name, worst, worst_at);
    fflush(stdout);
}

void sweep_all_floats(int count, char **names) {
    for (int n = 0; n < count; n++)
        for (int i = 0; i < COUNT(unary_functions); i++)
            if (!strcmp(unary_functions[i].name, names[n]))
                sweep(&unary_functions[i]);
}
