/* Stage 6: temporaries whose lifetimes do not overlap share a slot of the workspace. Slots are
 * sized and placed when the object is bound, so one plan serves all symbolic sizes. */
#ifndef KILN_CORE_PLAN_PLAN_H
#define KILN_CORE_PLAN_PLAN_H

#include "core/schedule/schedule.h"

typedef struct {
    TensorList tenants;
    double estimated_bytes;
} Slot;

typedef struct {
    LIST(Slot) slots;
    int *slot_of; /* By tensor id. */
} MemoryPlan;

MemoryPlan plan_memory(Ir *ir, StepList steps);

/* What a temporary needs. */
const Expr *buffer_bytes(Ir *ir, const Tensor *buffer);

#endif
