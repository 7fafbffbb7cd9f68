/* Walks over expressions that visit each shared operand once. */
#ifndef KILN_CORE_IR_REWRITE_H
#define KILN_CORE_IR_REWRITE_H

#include "core/ir/index.h"

typedef LIST(const Expr *) ExprList;

typedef struct Rewriter Rewriter;
struct Rewriter {
    Ir *ir;
    /* The replacement, or null to rebuild the expression from its rewritten operands. */
    const Expr *(*replace)(Rewriter *self, const Expr *expr);
    void *context;
    uint32_t visit; /* Start at zero. */
};

const Expr *expr_rewrite(Rewriter *rewriter, const Expr *expr);

typedef struct {
    const Expr *const *axes; /* What each axis becomes. */
    AxisMask reduced;        /* What reductions then run over. */
} Substitution;

/* The rewriter keeps the pointer. */
Rewriter substituting(Ir *ir, Substitution *substitution);

/* For an expression with no reduction in it. */
const Expr *expr_substitute(Ir *ir, const Expr *expr, const Expr *const *axes);

/* Everything in `roots`, operands first, each once. */
ExprList expr_collect(Ir *ir, int count, const Expr *const *roots);

#endif
