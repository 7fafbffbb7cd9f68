/* Tensors for the command line. Nothing here is on a timed path. */
#include "client/cli/tensors.h"

#include "client/lib/view.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

typedef union {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    int64_t i64;
    float f32;
    double f64;
} Element;

KilnView tensor_create(Cli *cli, KilnDType dtype, int rank, const int64_t *sizes,
                       const int64_t *strides) {
    enum {
        ALIGNMENT = 64
    };
    int64_t *own_strides = NEW_ARRAY(cli->arena, int64_t, rank);
    if (strides)
        memcpy(own_strides, strides, (size_t)rank * sizeof *strides);
    else
        contiguous_strides(rank, sizes, own_strides);
    KilnView tensor = {NULL, dtype, rank, COPY_ARRAY(cli->arena, int64_t, sizes, rank),
                       own_strides};
    Extent extent;
    if (!view_extent(&tensor, &extent) || extent.low)
        arena_fail(cli->arena, KILN_ERROR_ARGUMENT,
                   "cannot make a tensor %s: it is too large, or a size or stride is negative",
                   view_type(&tensor).text);
    char *memory = arena_alloc(cli->arena, (size_t)extent.high + ALIGNMENT, 1);
    tensor.data = memory + -(uintptr_t)memory % ALIGNMENT;
    return tensor;
}

int64_t tensor_span(const KilnView *tensor) {
    Extent extent;
    view_extent(tensor, &extent);
    return extent.high / (int64_t)kiln_dtype_size(tensor->dtype);
}

KilnView tensor_contiguous(Cli *cli, const KilnView *tensor) {
    int64_t strides[KILN_MAX_RANK];
    contiguous_strides(tensor->rank, tensor->sizes, strides);
    if (view_has_strides(tensor, strides))
        return *tensor;
    KilnView copy = tensor_create(cli, tensor->dtype, tensor->rank, tensor->sizes, NULL);
    view_copy(&copy, tensor);
    return copy;
}

KilnView tensor_convert(Cli *cli, const KilnView *tensor, KilnDType dtype) {
    KilnView converted = tensor_create(cli, dtype, tensor->rank, tensor->sizes, tensor->strides);
    for (int64_t i = 0, count = tensor_span(tensor); i < count; i++)
        tensor_set(&converted, i, tensor_get(tensor, i));
    return converted;
}

/* Both 16-bit floats, by the number of fraction bits that they store: 10 or 7. */
static int fraction_bits(KilnDType dtype) {
    return dtype == KILN_F16 ? 10 : 7;
}

static double widen(uint16_t bits, int fraction) {
    int top = (1 << (15 - fraction)) - 1;
    int exponent = bits >> fraction & top;
    int digits = bits & ((1 << fraction) - 1);
    double magnitude = digits ? NAN : INFINITY;
    if (exponent < top)
        magnitude = ldexp(digits + (exponent ? 1 << fraction : 0),
                          (exponent ? exponent : 1) - top / 2 - fraction);
    return bits >> 15 ? -magnitude : magnitude;
}

/* To the nearest, ties to even. */
static uint16_t narrow(double value, int fraction) {
    int top = (1 << (15 - fraction)) - 1;
    int infinity = top << fraction;
    int magnitude = isnan(value) ? infinity | 1 << (fraction - 1) : infinity;
    if (isfinite(value)) {
        int exponent = value != 0 ? MAX(ilogb(value) + top / 2, 1) : 1;
        int digits = (int)rint(ldexp(fabs(value), fraction + top / 2 - exponent));
        magnitude = MIN(((exponent - 1) << fraction) + digits, infinity);
    }
    return (uint16_t)(magnitude | (signbit(value) ? 1 << 15 : 0));
}

long double tensor_get(const KilnView *tensor, int64_t offset) {
    size_t size = kiln_dtype_size(tensor->dtype);
    Element element = {0};
    memcpy(&element, (const char *)tensor->data + (size_t)offset * size, size);
    switch (tensor->dtype) {
    case KILN_BOOL:
    case KILN_U8:
        return element.u8;
    case KILN_I8:
        return element.i8;
    case KILN_U16:
        return element.u16;
    case KILN_I16:
        return element.i16;
    case KILN_U32:
        return element.u32;
    case KILN_I32:
        return element.i32;
    case KILN_U64:
        return element.u64;
    case KILN_I64:
        return element.i64;
    case KILN_F32:
        return element.f32;
    case KILN_F64:
        return element.f64;
    default:
        return widen(element.u16, fraction_bits(tensor->dtype));
    }
}

void tensor_set(const KilnView *tensor, int64_t offset, long double value) {
    Element element;
    if (tensor->dtype == KILN_F64)
        element.f64 = (double)value;
    else if (tensor->dtype == KILN_F32)
        element.f32 = (float)value;
    else if (tensor->dtype == KILN_F16 || tensor->dtype == KILN_BF16)
        element.u16 = narrow((double)value, fraction_bits(tensor->dtype));
    else /* Every target is little-endian, so a narrower integer is the first bytes of this. */
        element.u64 = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    size_t size = kiln_dtype_size(tensor->dtype);
    memcpy((char *)tensor->data + (size_t)offset * size, &element, size);
}
