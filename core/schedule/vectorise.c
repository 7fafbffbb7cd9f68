/* Chooses the vector axis by what each candidate would cost a point. */
#include "core/schedule/scheduling.h"

#include <math.h>

/* In vector instructions. */
static const double CONTIGUOUS_COST = 1;
static const double STAGING_COST = 3;
static const double SHUFFLED_COST = 4;
static const double LANE_COST = 1.5; /* For each lane that is moved alone. */
static const double GATHERED_LANE_COST = 2.5;
static const double FAR_LANE_COST = 4; /* Lanes far apart defeat the caches' prefetching. */
static const double FAR_BYTES = 512;
static const double HORIZONTAL_COST = 10; /* Combining a vector's lanes. */
static const double LOOP_COST = 3;        /* Entering a loop. */

static void set_order(Loops *loops) {
    const Nest *nest = &loops->nest;
    int count = 0;
    for (int reduced = 0; reduced <= 1; reduced++) {
        int last[] = {loops->column_axis, loops->vector_axis};
        for (int k = 0; k < nest->rank; k++)
            if (is_reduced_axis(nest, k) == reduced && k != last[0] && k != last[1])
                loops->order[count++] = k;
        for (int i = 0; i < COUNT_OF(last); i++)
            if (last[i] >= 0 && is_reduced_axis(nest, last[i]) == reduced)
                loops->order[count++] = last[i];
        if (!reduced)
            loops->parallel_count = count;
    }
}

/* The axis along which an access that the vector axis crosses is contiguous, or -1. */
static int find_column_axis(Ir *ir, const Loops *loops, AccessList accesses) {
    const Nest *nest = &loops->nest;
    EACH (access, accesses) {
        const Expr *stride = index_stride(ir, access->offset, loops->vector_axis);
        if (!stride || index_is(stride, 0) || index_is(stride, 1))
            continue;
        for (int k = nest->rank - 1; k >= 0; k--) {
            const Expr *along = index_stride(ir, access->offset, k);
            bool fits = !is_reduced_axis(nest, k) || (!is_reduced_axis(nest, loops->vector_axis) &&
                                                      nest->extents[k]->high <= MAX_STAGED_COLUMNS);
            if (along && index_is(along, 1) && fits)
                return k;
        }
    }
    return -1;
}

static bool is_shuffled(Ir *ir, const Loops *loops, const Access *access, const Expr *stride) {
    if (!access->is_store)
        return loads_by_shuffles(access->buffer->dtype, stride);
    const Store *members[MAX_INTERLEAVED];
    return interleaved_group(ir, loops->nest.stores.count, loops->nest.stores.items,
                             &(Store){access->buffer, access->offset, NULL}, loops->vector_axis,
                             members);
}

static double access_cost(Ir *ir, const Target *target, const Loops *loops, const Access *access) {
    const Expr *stride = index_stride(ir, access->offset, loops->vector_axis);
    if (!stride)
        return GATHERED_LANE_COST * target->lanes;
    if (index_is(stride, 0) || index_is(stride, 1))
        return CONTIGUOUS_COST;
    if (!can_stage(ir, loops, access)) {
        double bytes = index_estimate(stride) * dtype_info[access->buffer->dtype].bytes;
        return is_shuffled(ir, loops, access, stride)
                   ? SHUFFLED_COST
                   : (bytes < FAR_BYTES ? LANE_COST : FAR_LANE_COST) * target->lanes;
    }
    AxisMask repeats = ~access->offset->axes & ~axis_bit(loops->vector_axis);
    return CONTIGUOUS_COST + STAGING_COST / fmin(8, nest_points(&loops->nest, repeats));
}

static double cost_of_a_row(Ir *ir, const Target *target, const Loops *loops, ExprList exprs,
                            AccessList accesses) {
    const Nest *nest = &loops->nest;
    double once = 0;  /* Work done once a row. */
    double along = 0; /* Work done at each of its points. */
    int reductions = 0;
    EACH (expr, exprs) {
        reductions += (*expr)->kind == EXPR_REDUCE;
        if ((*expr)->kind != EXPR_LOAD)
            *((*expr)->axes & nest->reduced || (*expr)->kind == EXPR_REDUCE ? &along : &once) +=
                expr_cost(*expr);
    }
    EACH (access, accesses)
        *(access->offset->axes & nest->reduced ? &along : &once) +=
            access_cost(ir, target, loops, access);

    double extent = index_estimate(nest->extents[loops->vector_axis]);
    double vectors = ceil(extent / target->lanes);
    double share = vectors / extent;
    double tail = fmod(extent, target->lanes) != 0 ? accesses.count : 0;
    double length = nest_points(nest, nest->reduced);
    double overhead = (LOOP_COST + tail) * length / extent;
    if (is_reduced_axis(nest, loops->vector_axis))
        return along * length * share + once + reductions * HORIZONTAL_COST + overhead;
    return (along * length + once) * share + overhead;
}

static void choose_unroll(Ir *ir, const Target *target, Loops *loops) {
    const Nest *nest = &loops->nest;
    ExprList exprs = nest_exprs(ir, nest);
    int accumulators[2] = {0}; /* Registers, in the first pass and in the later ones. */
    bool has_maths = false;
    loops->cost = nest->stores.count;
    EACH (each, exprs) {
        const Expr *expr = *each;
        bool is_reduction = expr->kind == EXPR_REDUCE;
        bool is_inner = nest->reduced ? expr->axes & nest->reduced : expr->axes;
        accumulators[expr->passes > 1] += is_reduction ? expr_cost(expr) : 0;
        loops->cost += is_reduction || is_inner ? expr_cost(expr) : 0;
        has_maths |= is_inner && expr_is_maths(expr);
    }

    /* A sum waits on its own last addition, and maths on its long chains; the rest gains little,
     * and every copy costs compile time. */
    int busiest = accumulators[0] > accumulators[1] ? accumulators[0] : accumulators[1];
    int most = (busiest || has_maths) && loops->cost <= 45 ? 4 : 2;
    if (loops->condition && loops->vector_axis != nest->rank - 1) /* They may never run. */
        most = 2;
    if (loops->cost > 120 || nest_points(nest, nest_all_axes(nest)) * loops->cost < 20000)
        most = 1;
    int held =
        busiest > 1 && loops->cost > 20 ? busiest + 1 : busiest; /* Registers, for each copy. */
    while (most > 1 && most * held > target->registers / 2)
        most /= 2;
    loops->unroll = 1;
    if (loops->vector_axis < 0)
        return;
    const Expr *extent = nest->extents[loops->vector_axis];
    int64_t vectors = index_is_number(extent) ? extent->number / target->lanes : INT32_MAX;
    /* Each row ends by combining its accumulators, so short ones have few. */
    if (is_reduced_axis(nest, loops->vector_axis) && vectors >= 8 && vectors < 32 && most > 2)
        most = 2;
    for (int copies = 2; copies <= most; copies++)
        if (vectors >= 4 * (int64_t)copies ? copies != 3 : vectors && vectors % copies == 0)
            loops->unroll = copies;
}

void choose_vectors(Ir *ir, const Target *target, Loops *loops) {
    const Nest *nest = &loops->nest;
    ExprList exprs = nest_exprs(ir, nest);
    AccessList accesses = nest_accesses(ir, nest);
    loops->vector_axis = -1;
    loops->column_axis = -1;

    double least = INFINITY;
    for (int k = nest->rank - 1; k >= 0; k--) {
        Loops candidate = *loops;
        candidate.vector_axis = k;
        candidate.column_axis = find_column_axis(ir, &candidate, accesses);
        double cost = cost_of_a_row(ir, target, &candidate, exprs, accesses);
        if (cost < 0.9 * least) { /* Near a tie the inner axis is kinder to the caches. */
            least = cost;
            *loops = candidate;
        }
    }
    if (!staged_columns(ir, loops))
        loops->column_axis = -1;
    set_order(loops);
    choose_unroll(ir, target, loops);
}

void vectorise_last_axis(Ir *ir, const Target *target, Loops *loops) {
    loops->vector_axis = loops->nest.rank - 1;
    loops->column_axis = -1;
    set_order(loops);
    choose_unroll(ir, target, loops);
}
