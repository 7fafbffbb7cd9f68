/* Loads and stores of every dtype and count, unaligned and beside guard pages. */
#include "core/runtime/vector.h"
#include "tests/unit/vector/check.h"

#include <math.h>
#include <string.h>

#undef bool /* It is pasted into names. */

/* Counts that the compiler knows take their own paths. */
#define CONSTANT_COUNTS(X, D, T) X(D, T, 1) X(D, T, 3) X(D, T, LANES / 2) X(D, T, LANES - 1)
#define LOAD_CASE(D, T, count)                                                                     \
    if (n == (count))                                                                              \
        return load_##D(p, count);
#define STORE_CASE(D, T, count)                                                                    \
    if (n == (count)) {                                                                            \
        store_##D(p, v, count);                                                                    \
        return;                                                                                    \
    }

typedef enum {
    RUN_TIME,
    CONSTANT,
    STRIDED,
    BROADCAST
} Form;

#define DEFINE_ACCESS(D, T)                                                                        \
    INLINE v##T load_in_form_##D(const element_##D *p, Form form, int64_t stride, int n) {         \
        if (form == BROADCAST)                                                                     \
            return broadcast_##D(p);                                                               \
        if (form == STRIDED)                                                                       \
            return n == LANES ? load_strided_##D(p, stride, LANES)                                 \
                              : load_strided_##D(p, stride, n);                                    \
        if (form == CONSTANT) {                                                                    \
            CONSTANT_COUNTS(LOAD_CASE, D, T) LOAD_CASE(D, T, LANES)                                \
        }                                                                                          \
        return load_##D(p, n);                                                                     \
    }                                                                                              \
    INLINE void store_in_form_##D(element_##D *p, v##T v, Form form, int64_t stride, int n) {      \
        if (form == CONSTANT) {                                                                    \
            CONSTANT_COUNTS(STORE_CASE, D, T) STORE_CASE(D, T, LANES)                              \
        }                                                                                          \
        if (form != STRIDED)                                                                       \
            store_##D(p, v, n);                                                                    \
        else if (n == LANES)                                                                       \
            store_strided_##D(p, stride, v, LANES);                                                \
        else                                                                                       \
            store_strided_##D(p, stride, v, n);                                                    \
    }                                                                                              \
    static void copy_##D(void *to, const void *from, Form form, int64_t stride, int n,             \
                         double *lanes) {                                                          \
        v##T v = load_in_form_##D(from, form, stride, n);                                          \
        store_f64(lanes, cast_##T##_f64(v), LANES);                                                \
        store_in_form_##D(to, v, form, stride, n);                                                 \
    }

DEFINE_ACCESS(bool, bool)
DEFINE_ACCESS(u8, i32)
DEFINE_ACCESS(i8, i32)
DEFINE_ACCESS(u16, i32)
DEFINE_ACCESS(i16, i32)
DEFINE_ACCESS(u32, u32)
DEFINE_ACCESS(i32, i32)
DEFINE_ACCESS(u64, u64)
DEFINE_ACCESS(i64, i64)
DEFINE_ACCESS(f16, f32)
DEFINE_ACCESS(bf16, f32)
DEFINE_ACCESS(f32, f32)
DEFINE_ACCESS(f64, f64)

typedef void Copy(void *to, const void *from, Form form, int64_t stride, int n, double *lanes);
static Copy *const copies[KILN_DTYPE_COUNT] = {copy_bool, copy_u8,  copy_i8,  copy_u16, copy_i16,
                                               copy_u32,  copy_i32, copy_u64, copy_i64, copy_f16,
                                               copy_bf16, copy_f32, copy_f64};

static void check_copy(KilnDType dtype, Form form, int64_t stride, int n, int placement) {
    int bytes = dtype_info[dtype].bytes;
    int64_t reach = (n - 1) * stride * bytes;
    size_t span = (size_t)(reach < 0 ? -reach : reach) + bytes;
    size_t slack = placement == 2; /* Which leaves the elements unaligned. */
    char *source = guarded(span + slack, placement);
    char *copy = guarded(span + slack, placement);
    int64_t start = reach < 0 ? -reach : 0;
    for (size_t i = 0; i < span; i++)
        source[i] = (char)(dtype == KILN_BOOL && random_below(2) ? 0 : random_bits());

    double lanes[LANES];
    copies[dtype](copy + start, source + start, form, stride, n, lanes);
    for (int i = 0; i < LANES; i++) {
        const char *read = source + start + (form == BROADCAST ? 0 : i * stride * bytes);
        double wanted = i < n || form == BROADCAST ? (double)element_value(dtype, read) : 0;
        char *written = i < n ? copy + start + i * stride * bytes : NULL;
        if (!same_number(lanes[i], wanted) ||
            (written && !same_number((double)element_value(dtype, written), wanted)) ||
            (written && dtype == KILN_BOOL && *written != wanted))
            fail("%s, form %d, stride %d: lane %d of %d is wrong", dtype_info[dtype].name, form,
                 (int)stride, i, n);
        if (written)
            memset(written, GUARDED_FILL, bytes);
    }
    if (!is_untouched(copy - (placement ? 64 : 0), span + slack + 64))
        fail("%s, form %d: a store of %d wrote elsewhere", dtype_info[dtype].name, form, n);
    release_guarded();
}

/* Every value of the format, and the floats at and beside each point halfway to the next. */
#define DEFINE_ROUNDING_CHECK(D)                                                                   \
    static void check_rounding_##D(void) {                                                         \
        for (int first = 0; first < 1 << 16; first += LANES) {                                     \
            vu32 bits = (vu32)ramp_i32(first, 1);                                                  \
            vf32 exact = from_bits_##D(bits);                                                      \
            vf32 halfway = exact + (from_bits_##D((bits + 1) & 0xFFFF) - exact) * 0.5F;            \
            vf32 x = (vf32)((vu32)halfway + ((vu32)ramp_i32(random_below(3), 1) % 3 - 1));         \
            element_##D stored[LANES] = {0};                                                       \
            store_##D(stored, x, LANES);                                                           \
            vu32 again = bits_##D(exact);                                                          \
            for (int i = 0; i < LANES; i++)                                                        \
                if (!same_number(exact[i], decode_##D(bits[i])) ||                                 \
                    (again[i] != bits[i] && !isnan(exact[i])) ||                                   \
                    !same_number(decode_##D(stored[i]), nearest_##D(x[i])))                        \
                    fail(#D " converts wrongly at or after %#x", bits[i]);                         \
        }                                                                                          \
        const uint32_t payloads[] = {0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF};                          \
        for (int i = 0; i < COUNT(payloads); i++)                                                  \
            if (!isnan(narrow_##D((vf32)splat_u32(payloads[i]))[0]))                               \
                fail(#D " loses the NaN %#x", payloads[i]);                                        \
    }
DEFINE_ROUNDING_CHECK(f16)
DEFINE_ROUNDING_CHECK(bf16)

static void check_two_bf16(void) {
    static const uint32_t endings[] = {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
    for (int first = 0; first < 1 << 16; first += LANES) {
        for (int i = 0; i < COUNT(endings); i++) {
            vu32 bits = (vu32)ramp_i32(first, 1) << 16 | endings[i];
            vf32 a = (vf32)bits;
            vf32 b = (vf32)(bits ^ (uint32_t)random_below(4) << 29);
            element_bf16 together[2 * LANES];
            element_bf16 in_turn[2 * LANES];
            store_two_bf16(together, a, b);
            store_bf16_in_turn(in_turn, a, b);
            if (memcmp(together, in_turn, sizeof together) != 0)
                fail("two bf16 vectors round differently at or after %#x", bits[0]);
        }
    }
}

void check_memory(void) {
    static const int64_t strides[] = {-3, -1, 2, 5};
    for (KilnDType dtype = 0; dtype < KILN_DTYPE_COUNT; dtype++) {
        for (int placement = 0; placement < 3; placement++) {
            check_copy(dtype, BROADCAST, 1, 1, placement);
            for (int n = 1; n <= LANES; n++) {
                check_copy(dtype, RUN_TIME, 1, n, placement);
                check_copy(dtype, CONSTANT, 1, n, placement);
                for (int i = 0; i < COUNT(strides); i++)
                    check_copy(dtype, STRIDED, strides[i], n, placement);
            }
        }
    }
    check_rounding_f16();
    check_rounding_bf16();
    check_two_bf16();
}
