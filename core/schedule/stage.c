/* Transposes through scratch: for accesses that are contiguous along the column axis, and for
 * groups of them that interleave, as the channels of a pixel do. */
#include "core/schedule/scheduling.h"

#include <math.h>

enum {
    MAX_INTERLEAVED = 16
};

static bool may_stage(const Loops *loops) {
    const Nest *nest = &loops->nest;
    int axis = loops->vector_axis;
    if (axis < 0 || loops->is_fused)
        return false;
    const Expr *extent = nest->extents[axis];
    return !is_reduced_axis(nest, axis) || loops->splits ||
           (index_is_number(extent) && extent->number <= MAX_STAGED_ROWS);
}

/* The run of neighbours that an access belongs to, as offsets from it. */
static bool find_group(Ir *ir, AccessList accesses, const Access *access, int64_t stride,
                       int64_t *first, int64_t *last) {
    int64_t own = index_constant_part(access->offset);
    const Expr *base = index_offset(ir, access->offset, -own);
    uint32_t members = 0;
    int64_t phase = (own % stride + stride) % stride;
    EACH (other, accesses) {
        int64_t place = index_constant_part(other->offset) - own + phase;
        if (other->buffer == access->buffer && other->is_store == access->is_store && place >= 0 &&
            place < stride && index_offset(ir, base, own - phase + place) == other->offset)
            members |= 1U << place;
    }
    *first = __builtin_ctz(members) - phase;
    *last = 31 - __builtin_clz(members) - phase;
    int count = __builtin_popcount(members);
    return count > 1 && (!access->is_store || count == *last - *first + 1);
}

/* Fills in all but the local, and gives the access's column. */
static bool describe(Ir *ir, const Loops *loops, AccessList accesses, const Access *access,
                     Stage *stage, const Expr **column) {
    const Nest *nest = &loops->nest;
    const Expr *offset = access->offset;
    if (!may_stage(loops) || offset->flags & (HAS_READ | HAS_GUARD))
        return false;
    const Expr *stride = index_stride(ir, offset, loops->vector_axis);
    if (!stride || stride->axes || index_is(stride, 0) || index_is(stride, 1))
        return false;

    int across = loops->column_axis;
    AxisMask inner = nest->reduced | (across >= 0 ? axis_bit(across) : 0);
    inner &= offset->axes & ~axis_bit(loops->vector_axis);
    *stage = (Stage){.origin = *access, .row_stride = stride};
    if (inner) {
        const Expr *step = across >= 0 ? index_stride(ir, offset, across) : NULL;
        if (!step || !index_is(step, 1) || inner != axis_bit(across))
            return false;
        *column = index_sub(ir, index_axis(ir, across, nest->extents[across]),
                            loops_begin(ir, loops, across));
    } else {
        int64_t first = 0;
        int64_t last = 0;
        if (!index_is_number(stride) || stride->number < 2 || stride->number > MAX_INTERLEAVED ||
            !find_group(ir, accesses, access, stride->number, &first, &last))
            return false;
        stage->columns = index_number(ir, last - first + 1);
        *column = index_number(ir, -first);
    }
    stage->origin.offset = index_sub(ir, offset, *column);
    return true;
}

bool can_stage(Ir *ir, const Loops *loops, AccessList accesses, const Access *access) {
    Stage stage;
    const Expr *column = NULL;
    return describe(ir, loops, accesses, access, &stage, &column);
}

int staged_columns(Ir *ir, const Loops *loops) {
    AccessList accesses = nest_accesses(ir, &loops->nest);
    int columns = 0;
    EACH (access, accesses) {
        Stage stage;
        const Expr *column = NULL;
        if (describe(ir, loops, accesses, access, &stage, &column))
            columns += stage.columns
                           ? 1
                           : (int)fmin(MAX_STAGED_COLUMNS,
                                       index_estimate(loops->nest.extents[loops->column_axis]));
    }
    return columns;
}

static Tensor *local_for(Ir *ir, Loops *loops, Stage stage) {
    EACH (known, loops->stages)
        if (known->origin.buffer == stage.origin.buffer &&
            known->origin.offset == stage.origin.offset &&
            known->origin.is_store == stage.origin.is_store &&
            known->row_stride == stage.row_stride && known->columns == stage.columns)
            return known->local;
    const Expr *columns = stage.columns ? stage.columns : tile_size(loops, loops->column_axis);
    stage.local = add_local(ir, loops, stage.origin.buffer->dtype,
                            index_mul(ir, columns, tile_size(loops, loops->vector_axis)));
    PUSH(ir->arena, loops->stages, stage);
    return stage.local;
}

typedef struct {
    Loops *loops;
    AccessList accesses;
} Staging;

/* Moves the access to scratch, if it can be staged. */
static void redirect(Ir *ir, const Staging *staging, Access *access) {
    Loops *loops = staging->loops;
    Stage stage;
    const Expr *column = NULL;
    if (!describe(ir, loops, staging->accesses, access, &stage, &column))
        return;
    int along = loops->vector_axis;
    const Expr *row = index_sub(ir, index_axis(ir, along, loops->nest.extents[along]),
                                loops_begin(ir, loops, along));
    stage.origin.offset = index_sub(ir, stage.origin.offset, index_mul(ir, row, stage.row_stride));
    access->buffer = local_for(ir, loops, stage);
    access->offset = index_add(ir, index_mul(ir, column, tile_size(loops, along)), row);
}

static const Expr *redirect_load(Rewriter *rewriter, const Expr *expr) {
    if (expr->kind != EXPR_LOAD || expr->operands[0]->flags & HAS_READ)
        return NULL;
    Access access = {expr->tensor, expr->operands[0], false};
    redirect(rewriter->ir, rewriter->context, &access);
    return expr_load(rewriter->ir, access.buffer, access.offset);
}

void add_stages(Ir *ir, Loops *loops) {
    if (!loops->is_staged)
        return;
    Staging staging = {loops, nest_accesses(ir, &loops->nest)};
    Rewriter rewriter = {.ir = ir, .replace = redirect_load, .context = &staging};
    loops->nest = nest_rewrite(&rewriter, &loops->nest, loops->nest);
    EACH (store, loops->nest.stores) {
        Access access = {store->buffer, store->offset, true};
        redirect(ir, &staging, &access);
        store->buffer = access.buffer;
        store->offset = access.offset;
    }
}
