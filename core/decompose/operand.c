#include "core/decompose/operand.h"

#include <float.h>
#include <math.h>

#define F16_MAX 65504.0
#define BF16_MAX 0x1.fep127
#define NO_DTYPE KILN_DTYPE_COUNT

Operand operand_of_tensor(Tensor *tensor) {
    return (Operand){.dtype = tensor->dtype, .shape = tensor->shape, .tensor = tensor};
}

double operand_number(Operand constant) {
    return constant.dtype == KILN_F64 ? constant.value->real : (double)constant.value->number;
}

static bool is_wide_unsigned(KilnDType dtype) {
    return dtype == KILN_U16 || dtype == KILN_U32 || dtype == KILN_U64;
}

/* Of two operands of equal standing. DTypeKind rises from bool to floating. */
static KilnDType promote_peers(KilnDType left, KilnDType right) {
    if (left == NO_DTYPE || left == right)
        return right;
    const DTypeInfo *a = &dtype_info[left];
    const DTypeInfo *b = &dtype_info[right];
    if (a->kind != b->kind)
        return a->kind > b->kind ? left : right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? left : right;
    return a->kind == KIND_FLOATING ? KILN_F32 : KILN_I16;
}

/* An operand of lower standing counts only if it is of a higher kind. */
static KilnDType promote_standings(KilnDType higher, KilnDType lower) {
    if (higher == NO_DTYPE || lower == NO_DTYPE)
        return higher == NO_DTYPE ? lower : higher;
    return dtype_info[lower].kind > dtype_info[higher].kind ? lower : higher;
}

KilnDType operands_promoted(Ir *ir, int count, const Operand *operands) {
    KilnDType with_axes = NO_DTYPE;
    KilnDType without_axes = NO_DTYPE;
    KilnDType scalars = NO_DTYPE;
    KilnDType previous = NO_DTYPE;
    for (int i = 0; i < count; i++) {
        KilnDType dtype = operands[i].dtype;
        if (operands[i].is_scalar) {
            scalars = promote_peers(scalars, dtype == KILN_F64 ? KILN_F32 : dtype);
            continue;
        }
        if (previous != NO_DTYPE && previous != dtype &&
            (is_wide_unsigned(previous) || is_wide_unsigned(dtype)))
            REFUSE(ir, "%s and %s mix only through a cast", dtype_info[previous].name,
                   dtype_info[dtype].name);
        previous = dtype;
        KilnDType *standing = operands[i].shape.rank ? &with_axes : &without_axes;
        *standing = promote_peers(*standing, dtype);
    }
    return promote_standings(with_axes, promote_standings(without_axes, scalars));
}

Shape operands_broadcast(Ir *ir, int count, const Operand *operands) {
    Shape shape = NO_AXES;
    for (int i = 0; i < count; i++)
        shape = shape_broadcast(ir, shape, operands[i].shape);
    return shape;
}

const Expr *operand_element(Ir *ir, Operand operand, KilnDType dtype, Shape shape) {
    const Expr *value = operand.tensor ? tensor_element(ir, operand.tensor, shape) : operand.value;
    return operand.dtype == dtype ? value : expr_cast(ir, dtype, value);
}

const Expr *operand_wide(Ir *ir, Operand operand, KilnDType dtype, Shape shape) {
    bool stays_wide = is_narrow_float(dtype) && !operand.shape.rank;
    return operand_element(ir, operand, stays_wide ? KILN_F32 : dtype, shape);
}

const Expr *operand_exact(Ir *ir, Operand operand, KilnDType dtype, Shape shape) {
    const Expr *own = operand_element(ir, operand, operand.dtype, shape);
    own = rounded(ir, operand.dtype, own);
    return operand.dtype == dtype ? own : expr_cast(ir, dtype, own);
}

static bool fits(double value, KilnDType dtype) {
    const DTypeInfo *info = &dtype_info[dtype];
    if (info->kind == KIND_INTEGRAL) {
        double span = (double)((uint64_t)1 << (8 * info->bytes - 1)) * (info->is_signed ? 1 : 2);
        /* PyTorch lets a negative number wrap into an unsigned type. */
        return trunc(value) <= span - 1 && value >= (info->is_signed ? -span : 1 - span);
    }
    if (dtype == KILN_BOOL || dtype == KILN_F64 || !isfinite(value))
        return true;
    double narrow_largest = dtype == KILN_F16 ? F16_MAX : BF16_MAX;
    return fabs(value) <= (dtype == KILN_F32 ? FLT_MAX : narrow_largest);
}

void operand_need_fit(Ir *ir, Operand operand, KilnDType dtype) {
    if (operand_is_constant(operand) && !fits(operand_number(operand), dtype))
        REFUSE(ir, "%g does not fit in %s", operand_number(operand), dtype_info[dtype].name);
}

const Expr *element_as(Ir *ir, Tensor *tensor, KilnDType dtype, Shape shape) {
    return operand_element(ir, operand_of_tensor(tensor), dtype, shape);
}

Tensor *converted_exactly(Ir *ir, Tensor *tensor, KilnDType dtype) {
    if (tensor->dtype == dtype && (!is_narrow_float(dtype) || tensor->kind == TENSOR_INPUT))
        return tensor;
    const Expr *element = operand_exact(ir, operand_of_tensor(tensor), dtype, tensor->shape);
    return tensor_map(ir, dtype, tensor->shape, element);
}
