/* The words of a plan, and the rules that work them out from the symbols. */
#ifndef KILN_CORE_EMIT_SIZES_H
#define KILN_CORE_EMIT_SIZES_H

#include "core/ir/nest.h"

typedef struct {
    Ir *ir;
    LIST(int64_t) initial; /* Zero where a rule or a symbol supplies the word. */
    LIST(SizeRule) rules;
    Table words; /* By expression. */
    Table runs;  /* By list of expressions. */
} Sizes;

Sizes sizes_create(Ir *ir, int symbol_count);
int size_word(Sizes *sizes, const Expr *size);
int size_rule(Sizes *sizes, SizeOp op, int left, int right);

/* The first of `2 * count` words in a row: `first`, then `second` if it is not null. */
int size_run(Sizes *sizes, int count, const Expr *const *first, const Expr *const *second);

#endif
