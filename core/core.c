/* The pipeline. */
#include "core/core.h"

#include "core/check/check.h"
#include "core/decompose/decompose.h"
#include "core/emit/emit.h"
#include "core/explain/explain.h"
#include "core/fuse/fuse.h"
#include "core/ir/print.h"

#include <stdlib.h>

const char *const core_cc_flags[] = {
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffreestanding",
    "-fno-stack-protector",
    /* The meaning of the code. */
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    /* Its vectors are explicit, so looking for more only takes time. */
    "-fno-tree-vectorize",
    "-Werror=implicit-function-declaration",
    NULL,
};

static int largest_first(const void *left, const void *right) {
    size_t left_length = ((const Unit *)left)->length;
    size_t right_length = ((const Unit *)right)->length;
    return (left_length < right_length) - (left_length > right_length);
}

#define REPORT(name, text)                                                                         \
    if (explain)                                                                                   \
    PUSH(arena, compilation.reports, {name, text})

Compilation core_compile(Arena *arena, const Graph *graph, const Target *target, bool explain) {
    Compilation compilation = {0};
    Ir *ir = NEW(arena, Ir);
    *ir = (Ir){.arena = arena, .graph = graph, .node = -1};

    check_graph(arena, graph);
    Tensor **values = decompose_graph(ir);
    ir->node = -1;
    REPORT("check", decompose_types_text(ir, values));
    REPORT("decompose", ir_text(ir));

    Kernels kernels = lower(ir);
    REPORT("lower", kernels_text(ir, kernels.kernels));

    fuse(ir, &kernels);
    /* Only now is the order known in which inputs are read and overwritten. */
    order_updates(ir, &kernels);
    REPORT("fuse", kernels_text(ir, kernels.kernels));
    REPORT("kernels", summary_text(ir, kernels.kernels));
    REPORT("dot", summary_dot(ir, &kernels));

    /* Nothing above knows the target. */
    Scheduled scheduled = {.target = target, .outputs = kernels.outputs};
    scheduled.steps = schedule(ir, target, kernels.kernels);
    REPORT("schedule", steps_text(ir, scheduled.steps));

    /* After scheduling, which adds temporaries and decides what runs at the same time. */
    scheduled.memory = plan_memory(ir, scheduled.steps);
    REPORT("plan", memory_text(ir, &scheduled.memory));

    const char *source = emit(ir, &scheduled, &compilation);
    REPORT("emit", source);

    qsort(compilation.units.items, compilation.units.count, sizeof(Unit), largest_first);
    return compilation;
}
