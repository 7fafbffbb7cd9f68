/* Arithmetic, order, logic, selects and casts. */
#include "core/decompose/pointwise.h"

#include <math.h>

static void promote(Pointwise *pointwise) {
    Ir *ir = pointwise->site->ir;
    pointwise->dtype = operands_promoted(ir, pointwise->count, pointwise->operands);
    if (pointwise->is_scalar && pointwise->dtype == KILN_F32)
        pointwise->dtype = KILN_F64;
}

static void make_floating(Pointwise *pointwise) {
    if (!dtype_is_floating(pointwise->dtype))
        pointwise->dtype = pointwise->is_scalar ? KILN_F64 : KILN_F32;
}

static Pointwise gather_operands(Site *site) {
    Pointwise pointwise = {.site = site, .is_scalar = true};
    const Param *params = op_info[site->node->op].params;
    for (int i = 0; params[i].name; i++) {
        Arg arg = site->node->args[i];
        bool is_operand = params[i].kind == PARAM_OPERAND || params[i].kind == PARAM_TENSOR;
        if (!is_operand || arg.kind == ARG_NONE)
            continue;
        Operand operand = site_operand_of(site, arg);
        pointwise.operands[pointwise.count++] = operand;
        if (!operand.is_scalar)
            pointwise.is_scalar = false;
    }
    pointwise.shape = operands_broadcast(site->ir, pointwise.count, pointwise.operands);
    return pointwise;
}

Pointwise pointwise_begin(Site *site) {
    Pointwise pointwise = gather_operands(site);
    promote(&pointwise);
    site_accept(site, pointwise.dtype);
    return pointwise;
}

const Expr *pointwise_wide(const Pointwise *pointwise, int operand) {
    return operand_wide(pointwise->site->ir, pointwise->operands[operand], pointwise->dtype,
                        pointwise->shape);
}

const Expr *pointwise_exact(const Pointwise *pointwise, int operand) {
    return operand_exact(pointwise->site->ir, pointwise->operands[operand], pointwise->dtype,
                         pointwise->shape);
}

/* For an operand that the result may be a copy of. */
static const Expr *pointwise_copied(const Pointwise *pointwise, int operand) {
    Ir *ir = pointwise->site->ir;
    /* For `where`, PyTorch lets a constant overflow f16 or bf16 to infinity. */
    if (pointwise->site->node->op != OP_where || !is_narrow_float(pointwise->dtype))
        operand_need_fit(ir, pointwise->operands[operand], pointwise->dtype);
    return operand_element(ir, pointwise->operands[operand], pointwise->dtype, pointwise->shape);
}

void pointwise_give(const Pointwise *pointwise, const Expr *body) {
    Site *site = pointwise->site;
    site_give_map(site, body->type == KILN_BOOL ? KILN_BOOL : pointwise->dtype, pointwise->shape,
                  body);
    site->values[site->node->first_result].is_scalar = pointwise->is_scalar;
}

/* Whether a narrow integer result needs no wrapping. */
static bool stays_in_range(Op op) {
    return op == OP_minimum || op == OP_maximum || op == OP_bitwise_and || op == OP_bitwise_or ||
           op == OP_bitwise_xor || op == OP_bitwise_right_shift || op == OP_remainder ||
           op == OP_fmod;
}

/* In f16 and bf16, PyTorch keeps a scalar factor or divisor in f32, but rounds any other. It
 * takes a tensor without axes for a scalar only in second place. */
static bool keeps_scalar_wide(Op op, Operand operand, int position) {
    bool divides = op == OP_div || op == OP_trunc_divide || op == OP_floor_divide;
    return op == OP_fma || (op == OP_mul && (operand.is_scalar || position == 1)) ||
           (divides && position == 1);
}

static const Expr *rule_operand(const Pointwise *pointwise, Op op, int position) {
    Ir *ir = pointwise->site->ir;
    Operand operand = pointwise->operands[position];
    bool is_wide = keeps_scalar_wide(op, operand, position) && !operand.shape.rank;
    KilnDType dtype = is_wide && is_narrow_float(pointwise->dtype) ? KILN_F32 : pointwise->dtype;
    if (op_info[op].rule == RULE_STEPPED || op_info[op].rule == RULE_COMPARING)
        return operand_exact(ir, operand, dtype, pointwise->shape);
    return operand_element(ir, operand, dtype, pointwise->shape);
}

void define_by_rule(Site *site) {
    Ir *ir = site->ir;
    Op op = site->node->op;
    Pointwise pointwise = pointwise_begin(site);
    if (op_info[op].rule == RULE_FLOATING)
        make_floating(&pointwise);
    const Expr *operands[MAX_POINTWISE_OPERANDS] = {0};
    for (int i = 0; i < pointwise.count; i++) {
        if (op == OP_sub && pointwise.operands[i].dtype == KILN_BOOL)
            site_accept(site, KILN_BOOL);
        operands[i] = rule_operand(&pointwise, op, i);
    }
    if (op == OP_trunc_divide && is_narrow_float(pointwise.dtype) &&
        pointwise.operands[1].shape.rank) {
        /* PyTorch rounds this quotient before it truncates it. */
        operands[0] = rounded(ir, pointwise.dtype, over(ir, operands[0], operands[1]));
        pointwise_give(&pointwise, APPLY(ir, OP_trunc, operands[0]));
        return;
    }
    const Expr *result = expr_apply(ir, op, pointwise.count, operands);
    if (op_info[op].rule != RULE_COMPARING && !stays_in_range(op))
        result = as_result(ir, pointwise.dtype, result);
    pointwise_give(&pointwise, result);
}

void define_sign(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    const Expr *x = pointwise_exact(&pointwise, 0);
    const Expr *zero = like(ir, x, 0);
    const Expr *sign = choose(ir, APPLY(ir, OP_gt, x, zero), like(ir, x, 1), zero);
    if (dtype_info[pointwise.dtype].is_signed)
        sign = choose(ir, APPLY(ir, OP_lt, x, zero), like(ir, x, -1), sign);
    pointwise_give(&pointwise, sign);
}

void define_reciprocal(Site *site) {
    Pointwise pointwise = pointwise_begin(site);
    make_floating(&pointwise);
    pointwise_give(&pointwise, one_over(site->ir, pointwise_wide(&pointwise, 0)));
}

/* Null unless eager PyTorch has a short cut for that exponent. */
static const Expr *simple_power(Ir *ir, const Expr *x, double exponent) {
    if (exponent == 0)
        return like(ir, x, 1);
    if (exponent == 1)
        return x;
    if (exponent == 2)
        return squared(ir, x);
    if (exponent == 3)
        return times(ir, squared(ir, x), x);
    if (exponent == 0.5)
        return APPLY(ir, OP_sqrt, x);
    if (exponent == -0.5)
        return APPLY(ir, OP_rsqrt, x);
    if (exponent == -1)
        return one_over(ir, x);
    if (exponent == -2)
        return one_over(ir, squared(ir, x));
    return NULL;
}

void define_pow(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    const Expr *base = pointwise_wide(&pointwise, 0);
    const Expr *power = NULL;
    if (operand_is_constant(pointwise.operands[1])) {
        double exponent = operand_number(pointwise.operands[1]);
        if (exponent < 0 && !dtype_is_floating(pointwise.dtype))
            REFUSE(ir, "an integer cannot be raised to a negative integer power");
        if (!dtype_is_floating(pointwise.dtype))
            operand_need_fit(ir, pointwise.operands[1], pointwise.dtype);
        power = simple_power(ir, base, exponent);
    }
    if (!power) {
        /* For a negative base, it matters whether the exponent is whole. */
        bool is_scalar = pointwise.operands[1].is_scalar;
        power = APPLY(ir, OP_pow, base,
                      is_scalar ? pointwise_wide(&pointwise, 1) : pointwise_exact(&pointwise, 1));
    }
    pointwise_give(&pointwise, as_result(ir, pointwise.dtype, power));
}

/* From the nearer end, so that weights of 0 and 1 give the ends exactly. */
void define_lerp(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    const Expr *start = pointwise_wide(&pointwise, 0);
    const Expr *end = pointwise_wide(&pointwise, 1);
    const Expr *weight = pointwise_wide(&pointwise, 2);
    const Expr *is_small = APPLY(ir, OP_lt, APPLY(ir, OP_abs, weight), like(ir, weight, 0.5));
    const Expr *step = choose(ir, is_small, weight, minus(ir, weight, like(ir, weight, 1)));
    pointwise_give(&pointwise, APPLY(ir, OP_fma, step, minus(ir, end, start),
                                     choose(ir, is_small, start, end)));
}

/* With a bound that is no NaN, a NaN in x passes through one plain comparison. */
static bool is_real_constant(const Expr *bound) {
    return bound->kind == EXPR_CONSTANT && dtype_is_floating(bound->type) && !isnan(bound->real);
}

void define_clamp(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    if (pointwise.count == 1)
        REFUSE(ir, "it needs min, max or both");
    const Expr *x = pointwise_copied(&pointwise, 0);
    if (site_has(site, "min")) {
        const Expr *low = pointwise_copied(&pointwise, 1);
        x = APPLY(ir, is_real_constant(low) ? SCALAR_LARGER : OP_maximum, x, low);
    }
    if (site_has(site, "max")) {
        const Expr *high = pointwise_copied(&pointwise, pointwise.count - 1);
        x = APPLY(ir, is_real_constant(high) ? SCALAR_SMALLER : OP_minimum, x, high);
    }
    pointwise_give(&pointwise, x);
}

void define_isnan(Site *site) {
    Pointwise pointwise = pointwise_begin(site);
    const Expr *x = pointwise_wide(&pointwise, 0);
    pointwise_give(&pointwise, APPLY(site->ir, OP_ne, x, x));
}

void define_isinf(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    const Expr *x = pointwise_exact(&pointwise, 0);
    pointwise_give(&pointwise, dtype_is_floating(pointwise.dtype)
                                   ? APPLY(ir, OP_eq, APPLY(ir, OP_abs, x), like(ir, x, INFINITY))
                                   : expr_int(ir, KILN_BOOL, false));
}

static void give_logical(Site *site, Op bitwise) {
    Ir *ir = site->ir;
    Pointwise pointwise = pointwise_begin(site);
    const Expr *truths[MAX_POINTWISE_OPERANDS];
    for (int i = 0; i < pointwise.count; i++) {
        /* Promotion keeps the truth of a tensor with axes, but may narrow anything else. */
        Operand operand = pointwise.operands[i];
        KilnDType dtype = operand.shape.rank ? operand.dtype : pointwise.dtype;
        truths[i] = expr_cast(ir, KILN_BOOL, operand_exact(ir, operand, dtype, pointwise.shape));
    }
    pointwise_give(&pointwise, expr_apply(ir, bitwise, pointwise.count, truths));
}

void define_logical_and(Site *site) {
    give_logical(site, OP_bitwise_and);
}

void define_logical_or(Site *site) {
    give_logical(site, OP_bitwise_or);
}

void define_logical_xor(Site *site) {
    give_logical(site, OP_bitwise_xor);
}

void define_logical_not(Site *site) {
    give_logical(site, OP_bitwise_not);
}

void define_where(Site *site) {
    Ir *ir = site->ir;
    Pointwise pointwise = gather_operands(site);
    Operand condition = pointwise.operands[0];
    if (condition.dtype != KILN_BOOL)
        REFUSE(ir, "condition must be bool, not %s", dtype_info[condition.dtype].name);
    pointwise.operands[0] = pointwise.operands[1];
    pointwise.operands[1] = pointwise.operands[2];
    pointwise.count = 2;
    promote(&pointwise);
    const Expr *if_true = pointwise_copied(&pointwise, 0);
    const Expr *if_false = pointwise_copied(&pointwise, 1);
    const Expr *test = operand_element(ir, condition, KILN_BOOL, pointwise.shape);
    pointwise_give(&pointwise, choose(ir, test, if_true, if_false));
}

void define_masked_fill(Site *site) {
    Ir *ir = site->ir;
    Tensor *input = site_tensor(site, "input");
    Tensor *mask = site_tensor_as(site, "mask", KILN_BOOL);
    Operand value = site_operand(site, "value");
    operand_need_fit(ir, value, input->dtype);
    Shape shape = gather_operands(site).shape;
    const Expr *fill = operand_exact(ir, value, input->dtype, shape);
    const Expr *kept = tensor_element(ir, input, shape);
    site_give_map(site, input->dtype, shape,
                  choose(ir, tensor_element(ir, mask, shape), fill, kept));
}
