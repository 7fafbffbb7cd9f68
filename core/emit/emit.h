/* Stage 7: C with explicit vectors, the same for every target but for the numbers that the
 * schedule chose. Each distinct function is written once, however many layers repeat it. */
#ifndef KILN_CORE_EMIT_EMIT_H
#define KILN_CORE_EMIT_EMIT_H

#include "core/core.h"
#include "core/plan/plan.h"

typedef struct {
    const Target *target;
    TensorList outputs;
    StepList steps;
    MemoryPlan memory;
} Scheduled;

/* Adds the units to the compilation. Returns the generated C without the runtime's headers. */
const char *emit(Ir *ir, const Scheduled *scheduled, Compilation *compilation);

#endif
