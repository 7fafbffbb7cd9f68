/* Fetches ahead where the hardware would not. */
#include "core/schedule/scheduling.h"

enum {
    CACHED_POINTS = 8192, /* Fewer are likely in a near cache already. */
    STRIP_AHEAD_BYTES = 2 * CACHE_LINE
};

/* How far the access moves along `axis`, if it streams through new memory; otherwise null. */
static const Expr *stream_stride(Ir *ir, const Loops *loops, const Access *access, int axis) {
    const Expr *along = index_stride(ir, access->offset, loops->vector_axis);
    if (access->is_store || access->offset->axes != nest_all_axes(&loops->nest) ||
        access->offset->flags || !along || !index_is(along, 1))
        return NULL;
    return index_stride(ir, access->offset, axis);
}

/* Only the first pass over a row reads new memory, so the second fetches the next row. */
static const Expr *to_next_row(Ir *ir, const Loops *loops, const Access *access) {
    if (loops->passes < 2 || !loops->parallel_count ||
        nest_points(&loops->nest, loops->nest.reduced) > LONG_ROW_POINTS)
        return NULL;
    return stream_stride(ir, loops, access, loops->order[loops->parallel_count - 1]);
}

/* A walk down a strip of columns takes one line from each row. It fetches a later strip's. */
static const Expr *to_next_strip(Ir *ir, const Loops *loops, const Access *access) {
    const Expr *down = stream_stride(ir, loops, access, loops->order[loops->nest.rank - 1]);
    int ahead = STRIP_AHEAD_BYTES / dtype_info[access->buffer->dtype].bytes;
    return down && index_estimate(down) > 2 * ahead ? index_number(ir, ahead) : NULL;
}

void plan_prefetches(Ir *ir, Loops *loops) {
    const Nest *nest = &loops->nest;
    if (!nest->reduced || loops->unroll < 2 ||
        nest_points(nest, nest_all_axes(nest)) < CACHED_POINTS)
        return;
    bool walks_rows = is_reduced_axis(nest, loops->vector_axis);
    loops->prefetching_pass = walks_rows;
    AccessList accesses = nest_accesses(ir, nest);
    EACH (access, accesses) {
        const Expr *ahead = (walks_rows ? to_next_row : to_next_strip)(ir, loops, access);
        if (ahead)
            PUSH(ir->arena, loops->prefetches,
                 {access->buffer, index_add(ir, access->offset, ahead), false});
    }
}
