/* The text of the stages from lowering to planning. */
#include "core/explain/explain.h"

#include "core/ir/print.h"

static void print_nest(Ir *ir, Text *text, const char *title, const Nest *nest) {
    if (!nest)
        return;
    text_print(text, "  %s", title);
    for (int k = 0; k < nest->rank; k++)
        text_print(text, "%s %si%d < %s", k ? "," : "",
                   nest->reduced & axis_bit(k) ? "reduced " : "", k,
                   expr_text(ir, nest->extents[k]));
    text_print(text, "\n");
    EACH (store, nest->stores)
        text_print(text, "    t%d[%s] = %s\n", store->buffer->id, expr_text(ir, store->offset),
                   expr_text(ir, store->value));
}

static void print_call(Ir *ir, Text *text, const Kernel *kernel) {
    for (int i = 0; i < kernel->operands.count; i++) {
        const CallOperand *operand = &kernel->operands.items[i];
        if (!operand->strides)
            continue;
        text_print(text, "  %s %s %s%s", call_name(kernel->call),
                   i < kernel->call->operands.count ? "reads" : "writes",
                   dtype_info[operand->dtype].name, shape_text(ir, operand->shape));
        if (operand->buffer)
            text_print(text, " at t%d[%s] strides %s", operand->buffer->id,
                       expr_text(ir, operand->offset),
                       shape_text(ir, (Shape){operand->shape.rank, operand->strides}));
        text_print(text, "\n");
        print_nest(ir, text, "prologue over", operand->prologue);
    }
    if (kernel->nest.stores.count)
        print_nest(ir, text, "epilogue over", &kernel->nest);
}

const char *kernels_text(Ir *ir, KernelList kernels) {
    Text text = {.arena = ir->arena};
    for (int i = 0; i < kernels.count; i++) {
        const Kernel *kernel = kernels.items[i];
        text_print(&text, "kernel %d: %s\n", i, kernel_operators(ir, kernel, ", ", OP_COUNT));
        if (kernel->call)
            print_call(ir, &text, kernel);
        else
            print_nest(ir, &text, "over", &kernel->nest);
    }
    return text_string(&text);
}

static void print_loops(Ir *ir, Text *text, const Loops *loops) {
    print_nest(ir, text, "over", &loops->nest);
    text_print(text, "    loops:");
    for (int i = 0; i < loops->nest.rank; i++) {
        int axis = loops->order[i];
        text_print(text, "%s i%d", i ? "," : "", axis);
        if (loops->tiles[axis])
            text_print(text, " in tiles of %s", expr_text(ir, loops->tiles[axis]));
        if (axis == loops->vector_axis)
            text_print(text, " by %d vectors", loops->unroll);
    }
    if (loops->condition)
        text_print(text, ", if %s is 1", expr_text(ir, loops->condition));
    text_print(text, "\n");
    EACH (stage, loops->stages)
        text_print(text, "    t%d is a transposed tile of t%d\n", stage->transposed.buffer->id,
                   stage->origin.buffer->id);
    EACH (stash, loops->stashes)
        text_print(text, "    pass %d keeps %s\n", stash->pass, expr_text(ir, stash->value));
}

const char *steps_text(Ir *ir, StepList steps) {
    Text text = {.arena = ir->arena};
    EACH (step, steps) {
        text_print(&text, "step %d\n", (int)(step - steps.items));
        if (step->call)
            print_call(ir, &text, step->call);
        else
            EACH (loops, step->loops)
                print_loops(ir, &text, *loops);
    }
    return text_string(&text);
}

const char *memory_text(Ir *ir, const MemoryPlan *memory) {
    Text text = {.arena = ir->arena};
    EACH (slot, memory->slots) {
        text_print(&text, "slot %d\n", (int)(slot - memory->slots.items));
        EACH (tenant, slot->tenants)
            text_print(&text, "  t%d: %s bytes\n", (*tenant)->id,
                       expr_text(ir, buffer_bytes(ir, *tenant)));
    }
    return memory->slots.count ? text.data : "no temporaries\n";
}
