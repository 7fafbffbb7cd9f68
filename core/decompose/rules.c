/* The pointwise operators whose row in ops.def is their whole definition, and where PyTorch rounds
 * inside them in f16 and bf16. */
#include "core/decompose/pointwise.h"

/* Whether a narrow integer result needs no wrapping. */
static bool stays_in_range(Op op) {
    return op == OP_minimum || op == OP_maximum || op == OP_bitwise_and || op == OP_bitwise_or ||
           op == OP_bitwise_xor || op == OP_bitwise_right_shift || op == OP_remainder ||
           op == OP_fmod;
}

static const Expr *operand_as(const Pointwise *pointwise, int position, KilnDType dtype) {
    Ir *ir = pointwise->site->ir;
    OpRule rule = op_info[pointwise->site->node->op].rule;
    Operand operand = pointwise->operands[position];
    if (rule == RULE_STEPPED || rule == RULE_COMPARING)
        return operand_exact(ir, operand, dtype, pointwise->shape);
    return operand_element(ir, operand, dtype, pointwise->shape);
}

static const Expr *plain_result(const Pointwise *pointwise) {
    Op op = pointwise->site->node->op;
    const Expr *operands[MAX_POINTWISE_OPERANDS] = {0};
    for (int i = 0; i < pointwise->count; i++)
        operands[i] = op == OP_fma ? pointwise_wide(pointwise, i)
                                   : operand_as(pointwise, i, pointwise->dtype);
    return expr_apply(pointwise->site->ir, op, pointwise->count, operands);
}

/* Python's `//`, as PyTorch derives it from fmod, with each step rounded to `dtype`. */
static const Expr *floored_in_steps(Ir *ir, KilnDType dtype, const Expr *top, const Expr *bottom) {
    const Expr *zero = like(ir, top, 0);
    const Expr *one = like(ir, top, 1);
    const Expr *rest = APPLY(ir, OP_fmod, top, bottom);
    const Expr *multiple = rounded(ir, dtype, minus(ir, top, rest));
    const Expr *whole = rounded(ir, dtype, over(ir, multiple, bottom));
    const Expr *signs_differ = choose(ir, APPLY(ir, OP_lt, bottom, zero),
                                      APPLY(ir, OP_gt, rest, zero), APPLY(ir, OP_lt, rest, zero));
    whole = choose(ir, signs_differ, rounded(ir, dtype, minus(ir, whole, one)), whole);
    const Expr *below = APPLY(ir, OP_floor, whole);
    const Expr *is_above_half = APPLY(ir, OP_gt, minus(ir, whole, below), like(ir, top, 0.5));
    const Expr *nearest = choose(ir, is_above_half, plus(ir, below, one), below);
    const Expr *quotient = over(ir, top, bottom);
    return choose(ir, APPLY(ir, OP_eq, bottom, zero), quotient,
                  APPLY(ir, OP_copysign, nearest, quotient));
}

static const Expr *rounded_in_steps(const Pointwise *pointwise) {
    Ir *ir = pointwise->site->ir;
    Op op = pointwise->site->node->op;
    KilnDType dtype = pointwise->dtype;
    const Expr *left = operand_as(pointwise, 0, dtype);
    const Expr *right = operand_as(pointwise, 1, dtype);
    if (op == OP_floor_divide)
        return floored_in_steps(ir, dtype, left, right);
    if (op == OP_trunc_divide)
        return APPLY(ir, OP_trunc, rounded(ir, dtype, over(ir, left, right)));
    return APPLY(ir, op, left, right);
}

static bool may_have_one_element(Shape shape) {
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.sizes[axis]->low > 1 || shape.sizes[axis]->high < 1)
            return false;
    }
    return true;
}

/* A product or quotient in f16 or bf16. PyTorch computes it in f32, from the second operand as it
 * was given, if that has one element; and its `*` puts a number second. */
static const Expr *narrow_scaling(const Pointwise *pointwise) {
    Ir *ir = pointwise->site->ir;
    Op op = pointwise->site->node->op;
    int factor = op == OP_mul && pointwise->operands[0].is_scalar ? 0 : 1;
    Operand given = pointwise->operands[factor];
    bool loses_digits = given.dtype != pointwise->dtype && dtype_info[given.dtype].bytes > 1;
    if (!may_have_one_element(given.shape) || (op_info[op].rule != RULE_STEPPED && !loses_digits))
        return rounded_in_steps(pointwise);
    const Expr *left = operand_as(pointwise, 0, factor == 0 ? KILN_F32 : pointwise->dtype);
    const Expr *right = operand_as(pointwise, 1, factor == 1 ? KILN_F32 : pointwise->dtype);
    const Expr *is_single = expr_index_equal(ir, shape_count(ir, given.shape), index_number(ir, 1));
    return choose(ir, is_single, APPLY(ir, op, left, right), rounded_in_steps(pointwise));
}

void define_by_rule(Site *site) {
    Op op = site->node->op;
    Pointwise pointwise = pointwise_begin(site);
    if (op_info[op].rule == RULE_FLOATING)
        pointwise_make_floating(&pointwise);
    for (int i = 0; op == OP_sub && i < pointwise.count; i++)
        site_accept(site, pointwise.operands[i].dtype);
    bool scales = op == OP_mul || op == OP_div || op == OP_trunc_divide || op == OP_floor_divide;
    const Expr *result = scales && is_narrow_float(pointwise.dtype) ? narrow_scaling(&pointwise)
                                                                    : plain_result(&pointwise);
    if (op_info[op].rule != RULE_COMPARING && !stays_in_range(op))
        result = as_result(site->ir, pointwise.dtype, result);
    pointwise_give(&pointwise, result);
}
