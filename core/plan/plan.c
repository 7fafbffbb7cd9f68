/* Gives each temporary a slot, from the first step that touches it to the last. */
#include "core/plan/plan.h"

#include <math.h>

enum {
    SEARCH_DEPTH = 32 /* Among the slots freed last, which are the likeliest to be in cache. */
};

const Expr *buffer_bytes(Ir *ir, const Tensor *buffer) {
    const Expr *count = index_number(ir, 1);
    if (index_is(shape_count(ir, buffer->shape), 0))
        return index_number(ir, 0);
    for (int k = 0; k < buffer->shape.rank; k++)
        count = index_add(
            ir, count,
            index_mul(ir, index_offset(ir, buffer->shape.sizes[k], -1), buffer->strides[k]));
    return index_scale(ir, count, dtype_info[buffer->dtype].bytes);
}

typedef struct {
    Ir *ir;
    MemoryPlan plan;
    LIST(int) free_slots;
} Planner;

/* The free slot nearest in size, unless it is so far off that sharing would waste more. */
static int take_slot(Planner *planner, double bytes) {
    int best = -1;
    double least_misfit = 8;
    int *free_slots = planner->free_slots.items;
    int count = planner->free_slots.count;
    for (int i = count - 1; i >= 0 && i >= count - SEARCH_DEPTH; i--) {
        double size = planner->plan.slots.items[free_slots[i]].estimated_bytes;
        double misfit = size >= bytes ? size / bytes : 2 * bytes / size;
        if (misfit < least_misfit) {
            least_misfit = misfit;
            best = i;
        }
    }
    if (best < 0) {
        PUSH(planner->ir->arena, planner->plan.slots, {0});
        return planner->plan.slots.count - 1;
    }
    int slot = free_slots[best];
    for (int i = best + 1; i < count; i++)
        free_slots[i - 1] = free_slots[i];
    planner->free_slots.count--;
    return slot;
}

static void house(Planner *planner, Tensor *buffer) {
    double bytes = fmax(1, index_estimate(buffer_bytes(planner->ir, buffer)));
    int number = planner->plan.slot_of[buffer->id] = take_slot(planner, bytes);
    Slot *slot = &planner->plan.slots.items[number];
    slot->estimated_bytes = fmax(slot->estimated_bytes, bytes);
    PUSH(planner->ir->arena, slot->tenants, buffer);
}

MemoryPlan plan_memory(Ir *ir, StepList steps) {
    Planner planner = {.ir = ir, .plan.slot_of = NEW_ARRAY(ir->arena, int, ir->tensors.count)};
    const Step **last_use = NEW_ARRAY(ir->arena, const Step *, ir->tensors.count);
    for (int id = 0; id < ir->tensors.count; id++)
        planner.plan.slot_of[id] = -1;
    EACH (step, steps)
        EACH (buffer, step->buffers)
            if ((*buffer)->kind == TENSOR_TEMPORARY)
                last_use[(*buffer)->id] = step;

    EACH (step, steps) {
        EACH (buffer, step->buffers)
            if (last_use[(*buffer)->id] && planner.plan.slot_of[(*buffer)->id] < 0)
                house(&planner, *buffer);
        EACH (buffer, step->buffers) {
            if (last_use[(*buffer)->id] == step) {
                last_use[(*buffer)->id] = NULL;
                PUSH(ir->arena, planner.free_slots, planner.plan.slot_of[(*buffer)->id]);
            }
        }
    }
    return planner.plan;
}
