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

AxisMask staged_axes(Ir *ir, const Loops *loops) {
    AccessList accesses = nest_accesses(ir, &loops->nest);
    AxisMask axes = 0;
    EACH (access, accesses)
        if (can_stage(ir, loops, access))
            axes |= access->offset->axes;
    return axes;
}

bool needs_splitting_to_stage(Ir *ir, const Nest *nest) {
    AxisMask runs = 0; /* The axes along which some large access is contiguous. */
    AccessList accesses = nest_accesses(ir, nest);
    EACH (access, accesses) {
        for (int k = 0; access->offset->axes == nest_all_axes(nest) && k < nest->rank; k++) {
            const Expr *stride = index_stride(ir, access->offset, k);
            if (stride && index_is(stride, 1) &&
                index_estimate(nest->extents[k]) > MAX_STAGED_COLUMNS)
                runs |= axis_bit(k);
        }
    }
    return runs & nest->reduced && runs & ~nest->reduced;
}

static Access first_in_tile(Ir *ir, const Loops *loops, Access access) {
    int axes[] = {loops->vector_axis, loops->column_axis};
    for (int i = 0; i < COUNT_OF(axes); i++)
        access.offset = index_sub(ir, access.offset,
                                  index_mul(ir, place_in_tile(ir, loops, axes[i]),
                                            index_stride(ir, access.offset, axes[i])));
    return access;
}

static void add_stage(Ir *ir, Loops *loops, Access memory, Access transposed, const Expr *stride) {
    PUSH(ir->arena, loops->stages,
         {first_in_tile(ir, loops, memory), index_stride(ir, memory.offset, loops->vector_axis),
          transposed, stride});
}

/* Moves the access to scratch, if it can be staged. */
static void redirect(Ir *ir, Loops *loops, Access *access) {
    if (!can_stage(ir, loops, access))
        return;
    const Expr *rows = tile_size(loops, loops->vector_axis);
    Tensor *local = add_local(ir, loops, access->buffer->dtype,
                              index_mul(ir, tile_size(loops, loops->column_axis), rows));
    add_stage(ir, loops, *access, (Access){local, index_number(ir, 0), false}, rows);
    access->buffer = local;
    access->offset =
        index_add(ir, index_mul(ir, place_in_tile(ir, loops, loops->column_axis), rows),
                  place_in_tile(ir, loops, loops->vector_axis));
}

static bool transpose_directly(Ir *ir, Loops *loops) {
    const Store *store = loops->nest.stores.items;
    const Expr *value = store->value;
    if (loops->nest.stores.count > 1 || loops->nest.reduced || value->kind != EXPR_LOAD ||
        value->tensor->dtype != store->buffer->dtype || value->axes != store->offset->axes)
        return false;
    Access source = {value->tensor, value->operands[0], false};
    Access target = {store->buffer, store->offset, true};
    const Expr *stride = index_stride(ir, target.offset, loops->column_axis);
    /* Such rows would evict each other while they are half written. */
    bool rows_collide =
        index_is_number(stride) &&
        stride->number * dtype_info[target.buffer->dtype].bytes % COLLIDING_BYTES == 0;
    if (!can_stage(ir, loops, &source) || rows_collide ||
        !index_is(index_stride(ir, target.offset, loops->vector_axis), 1))
        return false;
    add_stage(ir, loops, source, first_in_tile(ir, loops, target), stride);
    loops->nest.stores.count = 0;
    return true;
}

static const Expr *redirect_load(Rewriter *rewriter, const Expr *expr) {
    if (expr->kind != EXPR_LOAD || expr->operands[0]->flags & HAS_READ)
        return NULL;
    Access access = {expr->tensor, expr->operands[0], false};
    redirect(rewriter->ir, rewriter->context, &access);
    return expr_load(rewriter->ir, access.buffer, access.offset);
}

void add_stages(Ir *ir, Loops *loops) {
    if (loops->column_axis < 0 || transpose_directly(ir, loops))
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
