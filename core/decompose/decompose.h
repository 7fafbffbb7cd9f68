/* Stage 2: gives each node its meaning in the primitives of core/ir/tensor.h. An operator's
 * definition also checks its operands and so infers its dtype and shape. Later stages trust it. */
#ifndef KILN_CORE_DECOMPOSE_DECOMPOSE_H
#define KILN_CORE_DECOMPOSE_DECOMPOSE_H

#include "core/ir/tensor.h"

/* Fills the Ir's inputs, tensors, outputs and requirements from its graph.
 * Returns the tensor of each of the graph's values. */
Tensor **decompose_graph(Ir *ir);

/* The graph, a line for each value, with its inferred dtype and shape. */
const char *decompose_types_text(Ir *ir, Tensor *const *values);

#endif
