/* Putting one tensor inside a larger one. */
#ifndef KILN_CORE_DECOMPOSE_ASSEMBLY_H
#define KILN_CORE_DECOMPOSE_ASSEMBLY_H

#include "core/ir/tensor.h"

/* A tensor of `shape` that holds `source` from `corner` on (null for the origin), and the value
 * `fill` elsewhere. What does not fit is cut off. */
Tensor *assembly_padded(Ir *ir, Tensor *source, Shape shape, const Expr *const *corner,
                        const Expr *fill);

#endif
