/* The later stages' results as text, for `kiln explain`. */
#ifndef KILN_CORE_EXPLAIN_EXPLAIN_H
#define KILN_CORE_EXPLAIN_EXPLAIN_H

#include "core/plan/plan.h"

/* The first `most` of the distinct operators in a kernel. They are the table's words, never a
 * client's. */
const char *kernel_operators(Ir *ir, const Kernel *kernel, const char *between, int most);

/* stages.c: what a compiler writer reads. */
const char *kernels_text(Ir *ir, KernelList kernels);
const char *steps_text(Ir *ir, StepList steps);
const char *memory_text(Ir *ir, const MemoryPlan *memory);

/* summary.c: what a user reads. Which operators fused, and each kernel's bytes and FLOPs. */
const char *summary_text(Ir *ir, KernelList kernels);
const char *summary_dot(Ir *ir, const Kernels *kernels);

#endif
