/* A worker's scratch, and the values that passes over a row leave in it for one another. */
#include "core/schedule/scheduling.h"

enum {
    /* Vector instructions that a stash must save. */
    STASH_COST = 3,
    LONG_ROW_STASH_COST = 16,
    GATHER_COST = 16
};

Tensor *add_local(Ir *ir, Loops *loops, KilnDType dtype, const Expr *count) {
    Tensor *local = tensor_memory(ir, TENSOR_LOCAL, dtype, (Shape){1, &count}, NULL);
    if (index_is(loops->scratch_bytes, 0))
        loops->scratch_bytes = index_number(ir, SCRATCH_GAP);
    local->offset = loops->scratch_bytes;
    const Expr *bytes = index_scale(ir, count, dtype_info[dtype].bytes);
    loops->scratch_bytes =
        index_add(ir, loops->scratch_bytes, index_round_up(ir, bytes, KILN_WORKSPACE_ALIGNMENT));
    return local;
}

/* What is known of a value that varies along the row. */
typedef struct {
    int pass; /* The first that computes it. */
    int seen_in;
    int cost; /* Of computing it again. */
    bool is_stashed;
} Progress;

typedef struct {
    Ir *ir;
    Loops *loops;
    Table progress;
    int pass;
    int threshold;
    const Expr *count, *offset; /* Of a stash. */
} Stasher;

static int own_cost(const Stasher *stasher, const Expr *expr) {
    if (expr->kind != EXPR_LOAD)
        return expr_cost(expr);
    const Expr *stride = index_stride(stasher->ir, expr->operands[0], stasher->loops->vector_axis);
    if (!stride || !(index_is(stride, 0) || index_is(stride, 1)))
        return GATHER_COST;
    return dtype_info[expr->tensor->dtype].bytes < 4 ? 2 : 1;
}

/* Returns what the present pass pays for the value. */
static int visit(Stasher *stasher, const Expr *expr) {
    Ir *ir = stasher->ir;
    const Loops *loops = stasher->loops;
    /* What the innermost loop does not change is computed outside it, and has no place in a row. */
    if (!(expr->axes & axis_bit(loops->order[loops->nest.rank - 1])) || expr->type == TYPE_INDEX)
        return 0;
    Progress *progress = identity_get(&stasher->progress, expr);
    if (!progress) {
        progress = NEW(ir->arena, Progress);
        *progress = (Progress){.pass = stasher->pass, .seen_in = -1};
        identity_put(ir->arena, &stasher->progress, expr, progress);
    }
    if (progress->is_stashed)
        return 1;
    if (progress->seen_in == stasher->pass)
        return progress->cost;
    progress->seen_in = stasher->pass;
    int threshold = stasher->threshold * (dtype_info[expr->type].bytes == 8 ? 2 : 1);

    if (progress->pass < stasher->pass && progress->cost >= threshold) {
        Tensor *local = add_local(ir, stasher->loops, expr->type, stasher->count);
        PUSH(ir->arena, stasher->loops->stashes,
             {expr, progress->pass, expr_load(ir, local, stasher->offset)});
        progress->is_stashed = true;
        return 1;
    }
    int cost = own_cost(stasher, expr);
    for (int i = 0; i < expr->count; i++)
        cost += visit(stasher, expr->operands[i]);
    progress->cost = cost < 2 * stasher->threshold ? cost : 2 * stasher->threshold;
    return progress->cost;
}

/* Rows are padded to whole vectors, since a load waits long for the pieces of a partial store. */
static void lay_out_stashes(Stasher *stasher, int lanes) {
    Ir *ir = stasher->ir;
    const Loops *loops = stasher->loops;
    stasher->count = index_number(ir, 1);
    stasher->offset = index_number(ir, 0);
    for (int i = loops->parallel_count; i <= loops->nest.rank; i++) {
        int k = i < loops->nest.rank ? loops->order[i] : loops->vector_axis;
        if (i == loops->nest.rank && is_reduced_axis(&loops->nest, k))
            break;
        const Expr *place = place_in_tile(ir, loops, k);
        const Expr *size = tile_size(loops, k);
        if (k == loops->vector_axis)
            size = index_round_up(ir, size, lanes);
        stasher->count = index_mul(ir, stasher->count, size);
        stasher->offset = index_add(ir, index_mul(ir, stasher->offset, size), place);
    }
}

void plan_passes(Ir *ir, const Target *target, Loops *loops) {
    const Nest *nest = &loops->nest;
    EACH (store, nest->stores) {
        int passes = store->value->passes + ((store->offset->axes & nest->reduced) != 0);
        loops->passes = passes > loops->passes ? passes : loops->passes;
    }
    if (loops->passes < 2)
        return;

    Stasher stasher = {.ir = ir, .loops = loops};
    lay_out_stashes(&stasher, target->lanes);
    stasher.threshold =
        index_estimate(stasher.count) > LONG_ROW_POINTS ? LONG_ROW_STASH_COST : STASH_COST;
    ExprList exprs = nest_exprs(ir, nest);
    for (; stasher.pass < loops->passes; stasher.pass++)
        EACH (expr, exprs)
            if ((*expr)->kind == EXPR_REDUCE && (*expr)->passes == stasher.pass + 1)
                visit(&stasher, (*expr)->operands[0]);
    stasher.pass = loops->passes - 1;
    EACH (store, nest->stores)
        visit(&stasher, store->value);
}
