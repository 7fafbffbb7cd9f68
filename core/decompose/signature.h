/* A graph's inputs and outputs, with their layouts. */
#ifndef KILN_CORE_DECOMPOSE_SIGNATURE_H
#define KILN_CORE_DECOMPOSE_SIGNATURE_H

#include "core/ir/tensor.h"

Tensor *signature_input(Ir *ir, int position);
IrOutput signature_output(Ir *ir, const Output *output, Tensor *value);

#endif
