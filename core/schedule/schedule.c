/* Takes each kernel through the passes of this stage, and groups the loops into steps. */
#include "core/schedule/scheduling.h"

#include "core/fuse/fuse.h"

#include <math.h>

enum {
    MAX_SPLITS = 2 /* Each leaves under a thirtieth of the work. */
};

/* Not a whole number, since most short rows end in a partial vector. */
static const double SHORT_ROW_VECTORS = 2.5;

typedef struct {
    Ir *ir;
    const Target *target;
    StepList steps;
    double share; /* For the loops being scheduled, as is the next. */
    const Expr *condition;
    Table written, read; /* The buffers of the last step. */
} Scheduler;

static Loops *new_loops(const Scheduler *scheduler, const Kernel *kernel, const Nest *nest) {
    Loops *loops = NEW(scheduler->ir->arena, Loops);
    *loops = (Loops){.kernel = kernel,
                     .nest = *nest,
                     .share = scheduler->share,
                     .condition = scheduler->condition,
                     .scratch_bytes = index_number(scheduler->ir, 0)};
    return loops;
}

static Step *start_step(Scheduler *scheduler) {
    PUSH(scheduler->ir->arena, scheduler->steps, {0});
    scheduler->written = scheduler->read = (Table){0};
    return &scheduler->steps.items[scheduler->steps.count - 1];
}

static void add_to_step(Scheduler *scheduler, Loops *loops, AccessList accesses) {
    Arena *arena = scheduler->ir->arena;
    Step *step =
        scheduler->steps.count ? &scheduler->steps.items[scheduler->steps.count - 1] : NULL;
    bool fits = step && !step->call && step->loops.count < MAX_STEP_LAUNCHES;
    EACH (access, accesses)
        fits = fits && !identity_get(access->is_store ? &scheduler->read : &scheduler->written,
                                     access->buffer->home);
    if (!fits)
        step = start_step(scheduler);
    PUSH(arena, step->loops, loops);
    EACH (access, accesses) {
        identity_put(arena, access->is_store ? &scheduler->written : &scheduler->read,
                     access->buffer->home, loops);
        PUSH(arena, step->buffers, access->buffer->home);
    }
}

static void finish_loops(Scheduler *scheduler, Loops *loops) {
    Ir *ir = scheduler->ir;
    AccessList accesses = nest_accesses(ir, &loops->nest);
    add_stages(ir, loops);
    plan_passes(ir, scheduler->target, loops);
    plan_prefetches(ir, loops);
    add_to_step(scheduler, loops, accesses);
}

static void schedule_loops(Scheduler *scheduler, const Kernel *kernel, Nest nest) {
    Ir *ir = scheduler->ir;
    for (int splits = 0;; splits++) {
        Loops *loops = new_loops(scheduler, kernel, &nest);
        /* A final sum of a symbolic number of chunks is short, though it may not look so. */
        bool may_split = !splits || (splits < MAX_SPLITS && !reduces_rows(&nest));
        loops->splits = nest.reduced && may_split && nest_has_reduction(&nest) &&
                        !nest_revisits_rows(&nest) &&
                        (reduction_splits(&nest) || needs_splitting_to_stage(ir, &nest));
        choose_vectors(ir, scheduler->target, loops);
        choose_tiles(ir, scheduler->target, loops);
        if (loops->splits)
            nest = split_reduction(ir, loops);
        finish_loops(scheduler, loops);
        if (!loops->splits)
            return;
    }
}

static int vector_axis_of(const Scheduler *scheduler, const Kernel *kernel, const Nest *nest) {
    Loops *loops = new_loops(scheduler, kernel, nest);
    choose_vectors(scheduler->ir, scheduler->target, loops);
    return loops->vector_axis;
}

/* A symbolic inner axis may turn out to be three colours or ten classes. If that would call for
 * another vector axis, both sets of loops are compiled, and the size picks one. */
static void schedule_for_any_size(Scheduler *scheduler, const Kernel *kernel, Nest nest) {
    Ir *ir = scheduler->ir;
    write_out_short_axes(ir, &nest);
    int64_t limit = (int64_t)(scheduler->target->lanes * SHORT_ROW_VECTORS);
    Nest shortened;
    if (shorten_inner_axis(ir, &nest, limit, &shortened) &&
        vector_axis_of(scheduler, kernel, &shortened) != vector_axis_of(scheduler, kernel, &nest)) {
        const Expr *one = index_number(ir, 1);
        const Expr *excess =
            index_sub(ir, nest.extents[nest.rank - 1], shortened.extents[nest.rank - 1]);
        const Expr *is_long = index_min(ir, excess, one);
        scheduler->condition = index_sub(ir, one, is_long);
        schedule_loops(scheduler, kernel, shortened);
        scheduler->condition = is_long;
    }
    schedule_loops(scheduler, kernel, nest);
    scheduler->condition = NULL;
}

static void schedule_nest(Scheduler *scheduler, const Kernel *kernel, Nest nest) {
    Nest rest;
    if (pack_narrow_types(scheduler->ir, &nest, &rest) && rest.stores.count)
        schedule_for_any_size(scheduler, kernel, rest);
    schedule_for_any_size(scheduler, kernel, nest);
}

static void schedule_in_row_tiles(Scheduler *scheduler, const Kernel *kernel) {
    Loops *loops = new_loops(scheduler, kernel, &kernel->nest);
    loops->tiles[0] = kernel->tile_rows;
    vectorise_last_axis(scheduler->ir, scheduler->target, loops);
    finish_loops(scheduler, loops);
}

static void schedule_segments(Scheduler *scheduler, const Kernel *kernel) {
    NestList segments = split_at_boundaries(scheduler->ir, &kernel->nest);
    double largest = 1;
    EACH (segment, segments)
        largest = fmax(largest, nest_points(segment, nest_all_axes(segment)));
    EACH (segment, segments) {
        scheduler->share = nest_points(segment, nest_all_axes(segment)) / largest;
        schedule_nest(scheduler, kernel, *segment);
    }
    scheduler->share = 1;
}

static Loops *schedule_fused(const Scheduler *scheduler, const Kernel *kernel, const Nest *nest) {
    if (!nest || !nest->stores.count)
        return NULL;
    Loops *loops = new_loops(scheduler, kernel, nest);
    loops->is_fused = true;
    vectorise_last_axis(scheduler->ir, scheduler->target, loops);
    choose_tiles(scheduler->ir, scheduler->target, loops);
    return loops;
}

static void schedule_call(Scheduler *scheduler, const Kernel *kernel) {
    Ir *ir = scheduler->ir;
    Step *step = start_step(scheduler);
    step->call = kernel;
    step->buffers = kernel_reads(ir, kernel);
    TensorList writes = kernel_writes(ir, kernel);
    EACH (buffer, writes)
        PUSH(ir->arena, step->buffers, *buffer);
    if (kernel->call->kind != CALL_PRODUCT)
        return;
    for (int i = 0; i < 2; i++)
        PUSH(ir->arena, step->loops,
             schedule_fused(scheduler, kernel, kernel->operands.items[i].prologue));
    PUSH(ir->arena, step->loops, schedule_fused(scheduler, kernel, &kernel->nest));
}

StepList schedule(Ir *ir, const Target *target, KernelList kernels) {
    Scheduler scheduler = {.ir = ir, .target = target, .share = 1};
    kernels = sum_columns_along_rows(ir, kernels);
    EACH (each, kernels) {
        const Kernel *kernel = *each;
        if (kernel->call) {
            schedule_call(&scheduler, kernel);
        } else if (kernel->is_piecewise) {
            schedule_segments(&scheduler, kernel);
        } else if (kernel->tile_rows) {
            schedule_in_row_tiles(&scheduler, kernel);
        } else {
            schedule_nest(&scheduler, kernel, nest_normalise(ir, &kernel->nest));
        }
    }
    return scheduler.steps;
}
