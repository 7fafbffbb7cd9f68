/* Stage 3: from tensors to kernels that load and store memory. A map that is used once, or is
 * cheaper to compute again than to load, is written into its users; a view leaves nothing but index
 * arithmetic. Each other tensor gets a home in memory and a kernel, which fusion may merge away. */
#ifndef KILN_CORE_LOWER_LOWER_H
#define KILN_CORE_LOWER_LOWER_H

#include "core/ir/nest.h"

typedef struct {
    KernelList kernels; /* Each after those whose stores it reads. */
    TensorList outputs; /* The buffer of each of the graph's outputs. */
} Kernels;

Kernels lower(Ir *ir);

/* A kernel that copies `from` to `to`, which have one shape. */
Kernel *lower_copy(Ir *ir, Tensor *from, Tensor *to);

#endif
