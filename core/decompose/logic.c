/* Tests of single elements, and logic on their truth. */
#include "core/decompose/pointwise.h"

#include <math.h>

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
