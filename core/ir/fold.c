/* Constants, and arithmetic on them that gives what run time would. */
#include "core/ir/intern.h"

#include <math.h>

static int64_t wrapped(KilnDType dtype, int64_t value) {
    if (dtype == KILN_BOOL)
        return value != 0;
    int spare_bits = 64 - 8 * dtype_info[dtype].bytes;
    uint64_t raised = (uint64_t)value << spare_bits;
    return dtype_info[dtype].is_signed ? (int64_t)raised >> spare_bits
                                       : (int64_t)(raised >> spare_bits);
}

static double rounded_to_format(double value, int digits, int least_exponent, double largest) {
    if (!isfinite(value))
        return value;
    int exponent = 0;
    frexp(value, &exponent);
    int last_place = (exponent > least_exponent ? exponent : least_exponent) - digits;
    double result = ldexp(nearbyint(ldexp(value, -last_place)), last_place);
    return fabs(result) > largest ? copysign(INFINITY, value) : result;
}

static double rounded(KilnDType dtype, double value) {
    switch (dtype) {
    case KILN_F16:
        return rounded_to_format((float)value, 11, -13, 0x1.ffcp15);
    case KILN_BF16:
        return rounded_to_format((float)value, 8, -125, 0x1.fep127);
    case KILN_F32:
        return (float)value;
    default:
        return value;
    }
}

static const Expr *real_constant(Ir *ir, KilnDType dtype, double value) {
    return intern(ir, (Expr){.kind = EXPR_CONSTANT,
                             .type = dtype_info[dtype].computed_as,
                             .real = rounded(dtype, value)});
}

const Expr *expr_int(Ir *ir, KilnDType dtype, int64_t value) {
    if (dtype_is_floating(dtype))
        return real_constant(ir, dtype, dtype == KILN_F64 ? (double)value : (float)value);
    return intern(ir, (Expr){.kind = EXPR_CONSTANT,
                             .type = dtype_info[dtype].computed_as,
                             .number = wrapped(dtype, value)});
}

const Expr *expr_real(Ir *ir, KilnDType dtype, double value) {
    return expr_cast(ir, dtype, real_constant(ir, KILN_F64, value));
}

const Expr *fold_cast(Ir *ir, KilnDType dtype, const Expr *constant) {
    if (!dtype_is_floating(constant->type)) {
        if (constant->type != KILN_U64 || !dtype_is_floating(dtype))
            return expr_int(ir, dtype, constant->number);
        uint64_t value = (uint64_t)constant->number;
        return real_constant(ir, dtype, dtype == KILN_F64 ? (double)value : (float)value);
    }
    double value = constant->real;
    if (dtype_is_floating(dtype))
        return real_constant(ir, dtype, value);
    if (dtype == KILN_BOOL)
        return expr_int(ir, dtype, value != 0);
    bool fits = fabs(value) < 0x1p63 &&
                wrapped(dtype_info[dtype].computed_as, (int64_t)value) == (int64_t)value;
    return fits ? expr_int(ir, dtype, (int64_t)value) : NULL;
}

static const Expr *fold_comparison(Ir *ir, ScalarOp op, bool less, bool equal, bool greater) {
    switch (op) {
    case OP_eq:
        return expr_int(ir, KILN_BOOL, equal);
    case OP_ne:
        return expr_int(ir, KILN_BOOL, !equal);
    case OP_lt:
        return expr_int(ir, KILN_BOOL, less);
    case OP_le:
        return expr_int(ir, KILN_BOOL, less || equal);
    case OP_gt:
        return expr_int(ir, KILN_BOOL, greater);
    case OP_ge:
        return expr_int(ir, KILN_BOOL, greater || equal);
    default:
        return NULL;
    }
}

/* A double has over twice a float's digits, so rounding these results again gives the float one. */
static const Expr *fold_real(Ir *ir, ScalarOp op, KilnDType type, double left, double right) {
    switch (op) {
    case OP_add:
        return real_constant(ir, type, left + right);
    case OP_sub:
        return real_constant(ir, type, left - right);
    case OP_mul:
        return real_constant(ir, type, left * right);
    case OP_div:
        return real_constant(ir, type, left / right);
    case OP_sqrt:
        return real_constant(ir, type, sqrt(left));
    case OP_neg:
        return real_constant(ir, type, -left);
    case OP_abs:
        return real_constant(ir, type, fabs(left));
    case OP_floor:
        return real_constant(ir, type, floor(left));
    case OP_ceil:
        return real_constant(ir, type, ceil(left));
    case OP_trunc:
        return real_constant(ir, type, trunc(left));
    case OP_round:
        return real_constant(ir, type, nearbyint(left));
    case OP_minimum:
    case OP_maximum:
        if (isunordered(left, right))
            return real_constant(ir, type, NAN);
        if (left == right) /* The target decides between the two zeros. */
            return NULL;
        return real_constant(ir, type, (left < right) == (op == OP_minimum) ? left : right);
    default:
        return fold_comparison(ir, op, (left < right), left == right, (left > right));
    }
}

static const Expr *fold_division(Ir *ir, ScalarOp op, KilnDType type, int64_t left, int64_t right) {
    if (!right || (type == KILN_U64 && (left < 0 || right < 0)))
        return NULL;
    int64_t quotient = right == -1 ? (int64_t)(0 - (uint64_t)left) : left / right;
    int64_t rest = right == -1 ? 0 : left % right;
    if ((op == OP_floor_divide || op == OP_remainder) && rest && (rest < 0) != (right < 0)) {
        quotient--;
        rest += right;
    }
    return expr_int(ir, type, op == OP_fmod || op == OP_remainder ? rest : quotient);
}

static const Expr *fold_integer(Ir *ir, ScalarOp op, KilnDType type, int64_t left, int64_t right) {
    uint64_t a = (uint64_t)left;
    uint64_t b = (uint64_t)right;
    bool is_signed = dtype_info[type].is_signed;
    bool less = is_signed ? left < right : a < b;
    bool shifts_out = b >= 8 * (uint64_t)dtype_info[type].bytes;
    switch (op) {
    case OP_add:
        return expr_int(ir, type, (int64_t)(a + b));
    case OP_sub:
        return expr_int(ir, type, (int64_t)(a - b));
    case OP_mul:
        return expr_int(ir, type, (int64_t)(a * b));
    case OP_neg:
        return expr_int(ir, type, (int64_t)(0 - a));
    case OP_abs:
        return expr_int(ir, type, left < 0 ? (int64_t)(0 - a) : left);
    case OP_minimum:
        return expr_int(ir, type, less ? left : right);
    case OP_maximum:
        return expr_int(ir, type, less ? right : left);
    case OP_bitwise_and:
        return expr_int(ir, type, left & right);
    case OP_bitwise_or:
        return expr_int(ir, type, left | right);
    case OP_bitwise_xor:
        return expr_int(ir, type, left ^ right);
    case OP_bitwise_not:
        return expr_int(ir, type, type == KILN_BOOL ? !left : ~left);
    case OP_bitwise_left_shift:
        return expr_int(ir, type, shifts_out ? 0 : (int64_t)(a << b));
    case OP_bitwise_right_shift:
        if (is_signed)
            return expr_int(ir, type, left >> (shifts_out ? 63 : b));
        return expr_int(ir, type, shifts_out ? 0 : (int64_t)(a >> b));
    case OP_trunc_divide:
    case OP_floor_divide:
    case OP_fmod:
    case OP_remainder:
        return fold_division(ir, op, type, left, right);
    default:
        return fold_comparison(ir, op, less, a == b, !less && a != b);
    }
}

const Expr *fold_apply(Ir *ir, ScalarOp op, const Expr *left, const Expr *right) {
    if (dtype_is_floating(left->type))
        return fold_real(ir, op, left->type, left->real, right->real);
    return fold_integer(ir, op, left->type, left->number, right->number);
}
