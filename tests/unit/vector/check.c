/* Runs the checks for one target. `--sweep FUNCTION...` instead tries all 2^32 floats. */
#include "tests/unit/vector/check.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int failures;

void fail(const char *format, ...) {
    if (failures++ >= 40)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

uint64_t random_bits(void) {
    static uint64_t state = 88172645463325252;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

int64_t random_below(int64_t limit) {
    return (int64_t)(random_bits() >> 1) % limit;
}

static struct {
    void *start;
    size_t bytes;
} mappings[16];
static int mapping_count;

void *guarded(size_t bytes, bool guard_at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = (bytes / page + 1) * page;
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_count == COUNT(mappings) || start == MAP_FAILED ||
        mprotect(start + page, usable, PROT_READ | PROT_WRITE))
        abort();
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = usable + 2 * page;
    memset(start + page, GUARDED_FILL, usable);
    return start + page + (guard_at_end ? usable - bytes : 0);
}

void release_guarded(void) {
    for (; mapping_count; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
}

bool is_untouched(const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)memory)[i] != GUARDED_FILL)
            return false;
    return true;
}

static double decode(uint16_t bits, int fraction_bits, int bias) {
    int fraction = bits & ((1 << fraction_bits) - 1);
    int exponent = (bits & 0x7FFF) >> fraction_bits;
    double size = ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
    if (exponent == 0)
        size = ldexp(fraction, 1 - bias - fraction_bits);
    if (exponent == 2 * bias + 1)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static double nearest(double x, int fraction_bits, int bias) {
    if (!isfinite(x) || x == 0)
        return x;
    int last_place = (ilogb(x) < 1 - bias ? 1 - bias : ilogb(x)) - fraction_bits;
    double rounded = ldexp(rint(ldexp(x, -last_place)), last_place);
    return fabs(rounded) >= ldexp(2, bias) ? copysign(INFINITY, x) : rounded;
}

double decode_f16(uint16_t bits) {
    return decode(bits, 10, 15);
}

double decode_bf16(uint16_t bits) {
    return decode(bits, 7, 127);
}

double nearest_f16(double x) {
    return nearest(x, 10, 15);
}

double nearest_bf16(double x) {
    return nearest(x, 7, 127);
}

typedef union {
    uint64_t bits;
    float f32;
    double f64;
} Element;

long double element_value(KilnDType dtype, const void *element) {
    Element value = {0};
    memcpy(&value, element, dtype_info[dtype].bytes);
    int unused_bits = 64 - 8 * dtype_info[dtype].bytes;
    switch (dtype) {
    case KILN_BOOL:
        return value.bits != 0;
    case KILN_F16:
        return decode_f16(value.bits);
    case KILN_BF16:
        return decode_bf16(value.bits);
    case KILN_F32:
        return value.f32;
    case KILN_F64:
        return value.f64;
    default:
        if (dtype_info[dtype].is_signed)
            return (int64_t)(value.bits << unused_bits) >> unused_bits;
        return value.bits;
    }
}

/* For zero and normal numbers. */
static uint16_t encode_f16(double x) {
    int exponent = x == 0 ? -14 : ilogb(x);
    return (x < 0) << 15 | (((exponent + 14) << 10) + (int)ldexp(fabs(x), 10 - exponent));
}

void set_element(KilnDType dtype, void *element, double value) {
    Element stored = {.bits = dtype == KILN_BOOL ? value != 0 : (uint64_t)(int64_t)value};
    if (dtype == KILN_F16)
        stored.bits = encode_f16(nearest_f16(value));
    if (dtype == KILN_BF16)
        stored.bits = (uint32_t)(Element){.f32 = (float)nearest_bf16(value)}.bits >> 16;
    if (dtype == KILN_F32)
        stored.f32 = (float)value;
    if (dtype == KILN_F64)
        stored.f64 = value;
    memcpy(element, &stored, dtype_info[dtype].bytes);
}

bool same_number(double a, double b) {
    return (a == b && !signbit(a) == !signbit(b)) || (isnan(a) && isnan(b));
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "--sweep")) {
        sweep_all_floats(argc - 2, argv + 2);
        return 0;
    }
    check_arithmetic();
    check_memory();
    check_maths();
    check_transpose();
    check_scatter();
    check_scan();
    if (failures)
        fprintf(stderr, "%d failures\n", failures);
    return failures != 0;
}
