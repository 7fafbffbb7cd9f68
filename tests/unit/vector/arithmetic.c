/* Every operator, cast and reduction against scalar C, on all pairs of edge values. */
#include "core/runtime/vector.h"
#include "tests/unit/vector/check.h"

#include <float.h>
#include <math.h>

#define VALUES 48 /* A multiple of every LANES. */

/* clang-format off */
static const int64_t integer_edges[VALUES / 2] = {
    0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 100, 255, 1009, 32768, 65537, 16777217, INT32_MAX,
    0x80000000, UINT32_MAX, 0x100000000, 0x123456789ABCDEF, (1LL << 60) + (1LL << 36) + 1,
    INT64_MAX, INT64_MIN};
static const double float_edges[VALUES / 2] = {
    0, 0.1, 0.3, 0.5, 0.49999997, 1, 1.5, 2.5, 3, 7, 1e-40, 1e-310, 65519.9, 8388607.5, 8388609,
    2147483520, 3e9, 0x1p52 - 0.5, 0x1p52 + 1, 1e19, FLT_MAX, DBL_MAX, INFINITY, NAN};
/* clang-format on */

#define DEFINE_VALUES(T, edges)                                                                    \
    static element_##T value_##T(int i) {                                                          \
        element_##T size = (element_##T)(edges)[i % VALUES / 2];                                   \
        return i % 2 ? -size : size;                                                               \
    }
DEFINE_VALUES(i32, integer_edges)
DEFINE_VALUES(u32, integer_edges)
DEFINE_VALUES(i64, integer_edges)
DEFINE_VALUES(u64, integer_edges)
DEFINE_VALUES(f32, float_edges)
DEFINE_VALUES(f64, float_edges)

static element_bool value_bool(int i) {
    return i % 3 == 1;
}

/* A long double holds every value of every type. */
OUT_OF_LINE void expect(const char *name, long double a, long double b, long double found,
                        long double wanted) {
    if (found == wanted ? !signbit(found) != !signbit(wanted) : !isnan(found) || !isnan(wanted))
        fail("%s(%.20Lg, %.20Lg) = %.20Lg, not %.20Lg", name, a, b, found, wanted);
}

/* Steps through all pairs, a register at a time, and then starts again. */
#define DEFINE_PAIRS(T)                                                                            \
    static struct { element_##T x[LANES], y[LANES]; } pairs_##T;                                   \
    OUT_OF_LINE _Bool take_pairs_##T(int first) {                                                  \
        for (int i = 0; i < LANES; i++) {                                                          \
            pairs_##T.x[i] = value_##T(first + i);                                                 \
            pairs_##T.y[i] = value_##T((first + i) / VALUES + i);                                  \
        }                                                                                          \
        return first < VALUES * VALUES;                                                            \
    }
DEFINE_PAIRS(bool)
DEFINE_PAIRS(i32)
DEFINE_PAIRS(u32)
DEFINE_PAIRS(i64)
DEFINE_PAIRS(u64)
DEFINE_PAIRS(f32)
DEFINE_PAIRS(f64)

/* `vector` is an expression of x and y; `scalar`, of their lanes a and b where `condition` holds.
 */
#define CHECK_IF(condition, T, RESULT, vector, scalar)                                             \
    for (int first = 0; take_pairs_##T(first); first += LANES) {                                   \
        const element_##T *xs = pairs_##T.x;                                                       \
        const element_##T *ys = pairs_##T.y;                                                       \
        element_##RESULT results[LANES] = {0};                                                     \
        __attribute__((unused)) v##T x = load_##T(xs, LANES);                                      \
        __attribute__((unused)) v##T y = load_##T(ys, LANES);                                      \
        store_##RESULT(results, vector, LANES);                                                    \
        for (int i = 0; i < LANES; i++) {                                                          \
            element_##T a = xs[i];                                                                 \
            element_##T b = ys[i];                                                                 \
            if (condition)                                                                         \
                expect(#vector, a, b, results[i], (element_##RESULT)(scalar));                     \
        }                                                                                          \
    }

/* Type names are pasted from here on. */
#undef bool
#define CHECK(T, RESULT, vector, scalar) CHECK_IF(true, T, RESULT, vector, scalar)

#define CHECK_ORDER(T)                                                                             \
    CHECK(T, bool, eq_##T(x, y), a == b)                                                           \
    CHECK(T, bool, ne_##T(x, y), a != b)                                                           \
    CHECK(T, bool, lt_##T(x, y), a < b)                                                            \
    CHECK(T, bool, le_##T(x, y), a <= b)                                                           \
    CHECK(T, bool, gt_##T(x, y), a > b)                                                            \
    CHECK(T, bool, ge_##T(x, y), a >= b)                                                           \
    CHECK(T, T, where_##T(lt_##T(x, y), y, x), a < b ? b : a)                                      \
    CHECK(T, T, splat_##T(xs[1]), xs[1])

/* Which of two zeros wins is open. */
#define CHECK_NUMERIC(T)                                                                           \
    CHECK_ORDER(T)                                                                                 \
    CHECK(T, T, add_##T(x, y), a + b)                                                              \
    CHECK(T, T, sub_##T(x, y), a - b)                                                              \
    CHECK(T, T, mul_##T(x, y), (a)*b)                                                              \
    CHECK(T, T, neg_##T(x), -a)                                                                    \
    CHECK_IF(a || b, T, T, minimum_##T(x, y), a < b || isnan((double)a) ? a : b)                   \
    CHECK_IF(a || b, T, T, maximum_##T(x, y), a > b || isnan((double)a) ? a : b)                   \
    CHECK(T, bool, cast_##T##_bool(x), a != 0)                                                     \
    CHECK(bool, T, cast_bool_##T(x), a)

#define CHECK_BITS(T)                                                                              \
    CHECK(T, T, bitwise_and_##T(x, y), (a)&b)                                                      \
    CHECK(T, T, bitwise_or_##T(x, y), a | b)                                                       \
    CHECK(T, T, bitwise_xor_##T(x, y), a ^ b)

OUT_OF_LINE __int128 floored(__int128 a, __int128 b) {
    return a / b - (a % b && (a < 0) != (b < 0));
}

OUT_OF_LINE uint64_t power(__int128 base, __int128 exponent) {
    if (exponent < 0)
        return base == 1 || base == -1 ? power(base, exponent & 1) : 0;
    if (!exponent)
        return 1;
    uint64_t root = power(base, exponent / 2);
    return root * root * (exponent % 2 ? (uint64_t)base : 1);
}

#define CHECK_DIVISION(T, divisors, divisor)                                                       \
    CHECK_IF(divisor, T, T, trunc_divide_##T(x, divisors), (__int128)a / (divisor))                \
    CHECK_IF(divisor, T, T, fmod_##T(x, divisors), (__int128)a % (divisor))                        \
    CHECK_IF(divisor, T, T, floor_divide_##T(x, divisors), floored(a, divisor))                    \
    CHECK_IF(divisor, T, T, remainder_##T(x, divisors), a - floored(a, divisor) * (divisor))

#define CHECK_INTEGER(T, width)                                                                    \
    CHECK_NUMERIC(T)                                                                               \
    CHECK_BITS(T)                                                                                  \
    CHECK(T, T, bitwise_not_##T(x), ~a)                                                            \
    CHECK(T, T, bitwise_left_shift_##T(x, y), (uint64_t)b < (width) ? (uint64_t)a << b : 0)        \
    CHECK(T, T, bitwise_right_shift_##T(x, y), (__int128)a >> ((uint64_t)b < (width) ? b : 64))    \
    CHECK(T, T, pow_##T(x, y), power(a, b))                                                        \
    CHECK(T, T, splat_##T(lane_##T(x, first % 7 % LANES)), xs[first % 7 % LANES])                  \
    CHECK_DIVISION(T, y, b)                                                                        \
    CHECK_DIVISION(T, splat_##T(7), 7)                                                             \
    CHECK_DIVISION(T, splat_##T(32), 32)

/* PyTorch's division and remainder, which are Python's. */
#define DEFINE_PYTHON_DIVISION(T, f)                                                               \
    static element_##T python_remainder_##T(element_##T a, element_##T b) {                        \
        element_##T rest = fmod##f(a, b);                                                          \
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;                               \
    }                                                                                              \
    static element_##T python_divide_##T(element_##T a, element_##T b) {                           \
        element_##T rest = fmod##f(a, b);                                                          \
        element_##T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));                  \
        if (b == 0 || near == 0)                                                                   \
            return b == 0 ? a / b : copysign##f(0, a / b);                                         \
        return floor##f(near) + (near - floor##f(near) > 0.5);                                     \
    }
DEFINE_PYTHON_DIVISION(f32, f)
DEFINE_PYTHON_DIVISION(f64, )

#define CHECK_FLOAT(T, f)                                                                          \
    CHECK_NUMERIC(T)                                                                               \
    CHECK(T, T, div_##T(x, y), a / b)                                                              \
    CHECK(T, T, abs_##T(x), fabs##f(a))                                                            \
    CHECK(T, T, fma_##T(x, y, x), HAS_FMA ? fma##f(a, b, a) : a *b + a)                            \
    CHECK(T, T, copysign_##T(x, y), copysign##f(a, b))                                             \
    CHECK(T, T, larger_##T(x, y), b > a ? b : a)                                                   \
    CHECK(T, T, smaller_##T(x, y), b < a ? b : a)                                                  \
    CHECK(T, T, maximum_##T(x, splat_##T(0)), fabs##f(a) > 0 && signbit(a) ? 0 : a)                \
    CHECK(T, T, floor_##T(x), floor##f(a))                                                         \
    CHECK(T, T, ceil_##T(x), ceil##f(a))                                                           \
    CHECK(T, T, trunc_##T(x), trunc##f(a))                                                         \
    CHECK(T, T, round_##T(x), rint##f(a))                                                          \
    CHECK(T, T, fmod_##T(x, y), fmod##f(a, b))                                                     \
    CHECK(T, T, trunc_divide_##T(x, y), trunc##f(a / b))                                           \
    CHECK(T, T, floor_divide_##T(x, y), python_divide_##T(a, b))                                   \
    CHECK(T, T, remainder_##T(x, y), python_remainder_##T(a, b))

#define CHECK_CAST(FROM, TO, low, high)                                                            \
    CHECK_IF((element_##FROM)0.5 == 0 || (a > (low) && a < (high)), FROM, TO,                      \
             cast_##FROM##_##TO(x), a)
#define CHECK_CASTS(T)                                                                             \
    CHECK(T, f32, cast_##T##_f32(x), a)                                                            \
    CHECK(T, f64, cast_##T##_f64(x), a)                                                            \
    CHECK_CAST(T, i32, -0x1p31, 0x1p31)                                                            \
    CHECK_CAST(T, u32, -1.0, 0x1p32)                                                               \
    CHECK_CAST(T, i64, -0x1p63, 0x1p63)                                                            \
    CHECK_CAST(T, u64, -1.0, 0x1p64)

/* Small whole numbers, so that the order of combining does not show. */
#define CHECK_REDUCTION(T, op, combined)                                                           \
    for (int round = 0; round < 64; round++) {                                                     \
        element_##T lanes[LANES];                                                                  \
        for (int i = 0; i < LANES; i++)                                                            \
            lanes[i] =                                                                             \
                (element_##T)(random_below(2) ? 1 + random_below(3) : -1 - random_below(2));       \
        element_##T a = lanes[0];                                                                  \
        for (int i = 1; i < LANES; i++) {                                                          \
            element_##T b = lanes[i];                                                              \
            a = combined;                                                                          \
        }                                                                                          \
        store_##T(lanes, reduce_##op##_##T(load_##T(lanes, LANES)), LANES);                        \
        expect("reduce_" #op "_" #T, round, 0, lanes[round % LANES], a);                           \
    }

#define DEFINE_CHECK(T, checks)                                                                    \
    static void check_##T(void) {                                                                  \
        checks CHECK_CASTS(T) CHECK_REDUCTION(T, add, a + b) CHECK_REDUCTION(T, mul, (a)*b)        \
            CHECK_REDUCTION(T, minimum, a < b ? a : b) CHECK_REDUCTION(T, maximum, a > b ? a : b)  \
    }
DEFINE_CHECK(i32, CHECK_INTEGER(i32, 32) CHECK(i32, i32, abs_i32(x), a < 0 ? -a : a))
DEFINE_CHECK(i64, CHECK_INTEGER(i64, 64) CHECK(i64, i64, abs_i64(x), a < 0 ? -a : a))
DEFINE_CHECK(u32, CHECK_INTEGER(u32, 32))
DEFINE_CHECK(u64, CHECK_INTEGER(u64, 64))
DEFINE_CHECK(f32, CHECK_FLOAT(f32, f) CHECK_REDUCTION(f32, larger, a > b ? a : b))
DEFINE_CHECK(f64, CHECK_FLOAT(f64, ) CHECK_REDUCTION(f64, larger, a > b ? a : b))

static void check_masks(void) {
    CHECK_ORDER(bool)
    CHECK_BITS(bool)
    CHECK(bool, bool, bitwise_not_bool(x), !a)
    CHECK(bool, bool, first_lanes(first % 17 % (LANES + 1)), i < first % 17 % (LANES + 1))
    for (int lane = 0; lane <= LANES; lane++) {
        vbool one = eq_i32(LANE_NUMBERS, splat_i32(lane));
        vbool rest = bitwise_not_bool(one);
        vf32 poisoned = where_f32(one, splat_f32(NAN), splat_f32(1));
        int is_set = lane < LANES;
        expect("any_lane", lane, 0, any_lane(one), is_set);
        expect("reduce_or", lane, 0, any_lane(reduce_bitwise_or_bool(one)), is_set);
        expect("reduce_and", lane, 0, any_lane(reduce_bitwise_and_bool(rest)), !is_set);
        expect("reduce_maximum", lane, 0, reduce_maximum_f32(poisoned)[1], is_set ? NAN : 1);
        expect("reduce_minimum", lane, 0, lane_f64(reduce_minimum_f64(cast_f32_f64(poisoned)), 1),
               is_set ? NAN : 1);
    }
}

/* Registers whose lanes all fit 32 bits take other paths, so these try one value at a time. */
static void check_uniform_casts(void) {
    CHECK(i64, f32, cast_i64_f32(splat_i64(xs[first / VALUES % LANES])), xs[first / VALUES % LANES])
    CHECK(i64, f64, cast_i64_f64(splat_i64(xs[first / VALUES % LANES])), xs[first / VALUES % LANES])
    CHECK(i32, f32, cast_i64_f32(cast_i32_i64(x)), a)
    CHECK(i32, f64, cast_i64_f64(cast_i32_i64(x)), a)
    CHECK(i32, i64, cast_f32_i64(cast_i32_f32(x) * 0.75F), (float)a * 0.75F)
    CHECK(i32, i64, cast_f64_i64(mul_f64(cast_i32_f64(x), splat_f64(0.75))), a * 0.75)
}

static void check_ramps(void) {
    CHECK(i64, i64, ramp_i64(xs[0], ys[0]), xs[0] + i * ys[0])
    CHECK(i64, i32, ramp_i32(xs[0], ys[0]), xs[0] + i * ys[0])
    CHECK(i64, bool, ramp_lt(ys[0], xs[1] % (1 << 24), 48),
          ys[0] + (__int128)(48 + i) * (xs[1] % (1 << 24)) < 0)
    CHECK(i64, bool, ramp_eq(ys[0], xs[1] % (1 << 24), 0),
          ys[0] + (__int128)i * (xs[1] % (1 << 24)) == 0)
}

static void check_narrow_types(void) {
    CHECK(i32, i32, narrow_u8(x), (uint8_t)a)
    CHECK(i32, i32, narrow_i8(x), (int8_t)a)
    CHECK(i32, i32, narrow_u16(x), (uint16_t)a)
    CHECK(i32, i32, narrow_i16(x), (int16_t)a)
    CHECK(i32, u32, bits_i8(x), (uint8_t)a)
    CHECK(i32, u32, bits_i16(x), (uint16_t)a)
    CHECK(i32, i32, from_bits_i8(bits_u8(x)), (int8_t)a)
    CHECK(i32, i32, from_bits_i16(bits_u16(x)), (int16_t)a)
    CHECK(f32, f32, narrow_f16(x), nearest_f16(a))
    CHECK(f32, f32, narrow_bf16(x), nearest_bf16(a))
    CHECK(f64, f64, from_bits_f64(bits_f64(x)), a)
}

/* Constants take other paths: the extreme divisors, and a constant that is no splat. */
static void check_constant_divisors(void) {
    CHECK_DIVISION(i32, splat_i32(1), 1)
    CHECK_DIVISION(i32, splat_i32(-1), -1)
    CHECK_DIVISION(i32, splat_i32(INT32_MAX), INT32_MAX)
    CHECK_DIVISION(i32, ramp_i32(3, 1), 3 + i)
    CHECK_DIVISION(i64, splat_i64(0x100000003), 0x100000003)
}

static uint64_t scalar_key(uint64_t seed, uint64_t stream) {
    uint64_t z = seed + (stream + 1) * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static uint32_t scalar_mix(uint32_t x) {
    x = (x ^ x >> 16) * 0x7FEB352D;
    x = (x ^ x >> 15) * 0x846CA68B;
    return x ^ x >> 16;
}

static float scalar_uniform(uint64_t key, uint64_t counter) {
    uint32_t x = scalar_mix(scalar_mix(counter ^ key) + (key >> 32) + (counter >> 32) * 0x9E3779B9);
    return (float)(x >> 8) * 0x1p-24F;
}

static void check_random(void) {
    CHECK(i64, i64, random_key_i64(x, y), scalar_key(a, b))
    CHECK(i64, f32, random_uniform_i64(x, y), scalar_uniform(a, b))
}

void check_arithmetic(void) {
    check_i32();
    check_u32();
    check_i64();
    check_u64();
    check_f32();
    check_f64();
    check_masks();
    check_uniform_casts();
    check_ramps();
    check_narrow_types();
    check_constant_divisors();
    check_random();
}
