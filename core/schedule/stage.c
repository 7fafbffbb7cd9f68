/* Transposes through scratch, for accesses that are contiguous along the column axis. */
#include "core/schedule/scheduling.h"

#include <math.h>

enum {
    LEAST_STAGED_POINTS = 2048 /* Fewer do not repay linking the transposes. */
};

static bool may_stage(const Loops *loops) {
    const Nest *nest = &loops->nest;
    int axis = loops->vector_axis;
    if (loops->column_axis < 0 || nest_points(nest, nest_all_axes(nest)) < LEAST_STAGED_POINTS)
        return false;
    const Expr *extent = nest->extents[axis];
    return !is_reduced_axis(nest, axis) || loops->splits ||
           (index_is_number(extent) && extent->number <= MAX_STAGED_ROWS);
}

bool can_stage(Ir *ir, const Loops *loops, const Access *access) {
    const Expr *offset = access->offset;
    if (!may_stage(loops) || offset->flags & (HAS_READ | HAS_GUARD))
        return false;
    const Expr *along = index_stride(ir, offset, loops->vector_axis);
    const Expr *across = index_stride(ir, offset, loops->column_axis);
    AxisMask tile = axis_bit(loops->vector_axis) | axis_bit(loops->column_axis);
    return along && !along->axes && !index_is(along, 0) && !index_is(along, 1) && across &&
           index_is(across, 1) && !(offset->axes & loops->nest.reduced & ~tile);
}

int staged_columns(Ir *ir, const Loops *loops) {
    AccessList accesses = nest_accesses(ir, &loops->nest);
    int columns = 0;
    EACH (access, accesses)
        if (can_stage(ir, loops, access))
            columns += (int)fmin(MAX_STAGED_COLUMNS,
                                 index_estimate(loops->nest.extents[loops->column_axis]));
    return columns;
}

/* Moves the access to scratch, if it can be staged. */
static void redirect(Ir *ir, Loops *loops, Access *access) {
    if (!can_stage(ir, loops, access))
        return;
    const Expr *rows = tile_size(loops, loops->vector_axis);
    const Expr *row = place_in_tile(ir, loops, loops->vector_axis);
    const Expr *column = place_in_tile(ir, loops, loops->column_axis);
    Stage stage = {*access, index_stride(ir, access->offset, loops->vector_axis),
                   add_local(ir, loops, access->buffer->dtype,
                             index_mul(ir, tile_size(loops, loops->column_axis), rows))};
    stage.origin.offset =
        index_sub(ir, access->offset, index_add(ir, index_mul(ir, row, stage.row_stride), column));
    PUSH(ir->arena, loops->stages, stage);
    access->buffer = stage.local;
    access->offset = index_add(ir, index_mul(ir, column, rows), row);
}

static const Expr *redirect_load(Rewriter *rewriter, const Expr *expr) {
    if (expr->kind != EXPR_LOAD || expr->operands[0]->flags & HAS_READ)
        return NULL;
    Access access = {expr->tensor, expr->operands[0], false};
    redirect(rewriter->ir, rewriter->context, &access);
    return expr_load(rewriter->ir, access.buffer, access.offset);
}

void add_stages(Ir *ir, Loops *loops) {
    if (loops->column_axis < 0)
        return;
    Rewriter rewriter = {.ir = ir, .replace = redirect_load, .context = loops};
    loops->nest = nest_rewrite(&rewriter, &loops->nest, loops->nest);
    EACH (store, loops->nest.stores) {
        Access access = {store->buffer, store->offset, true};
        redirect(ir, loops, &access);
        store->buffer = access.buffer;
        store->offset = access.offset;
    }
}
