/* The IR as text, for messages and `kiln explain`. Symbols get the graph's names. */
#ifndef KILN_CORE_IR_PRINT_H
#define KILN_CORE_IR_PRINT_H

#include "core/ir/tensor.h"

const char *expr_text(Ir *ir, const Expr *expr);

/* As in "f32[batch, 768]". */
const char *shape_text(Ir *ir, Shape shape);
const char *tensor_type_text(Ir *ir, const Tensor *tensor);

const char *call_name(const Call *call);

/* Every tensor's definition, a line each. */
const char *ir_text(Ir *ir);

#endif
