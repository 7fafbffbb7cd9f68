/* What the files of this stage share. */
#ifndef KILN_CORE_SCHEDULE_SCHEDULING_H
#define KILN_CORE_SCHEDULE_SCHEDULING_H

#include "core/schedule/schedule.h"

typedef LIST(Nest) NestList;

/* segment.c: nests that together do the same, with no test of where in a cat a point lies. */
NestList split_at_boundaries(Ir *ir, const Nest *nest);

/* reshape.c. Writing out a short axis makes a store for each of its points; it fails if that would
 * be too much code. */
bool write_out_axis(Ir *ir, Nest *nest, int axis);
void write_out_short_axes(Ir *ir, Nest *nest);

/* The nest as it is where its last axis has at most `limit` points. Fails if that is settled. */
bool shorten_inner_axis(Ir *ir, const Nest *nest, int64_t limit, Nest *shortened);

/* pack.c. On success `rest` does what is left over after the last whole word, or has no stores. */
bool pack_narrow_types(Ir *ir, Nest *nest, Nest *rest);

/* vectorise.c: sets the order, the vector and column axes, the unrolling and the cost. */
void choose_vectors(Ir *ir, const Target *target, Loops *loops);
void vectorise_last_axis(Ir *ir, const Target *target, Loops *loops);

/* columns.c */
KernelList sum_columns_along_rows(Ir *ir, KernelList kernels);

/* stage.c */
bool can_stage(Ir *ir, const Loops *loops, const Access *access);
int staged_columns(Ir *ir, const Loops *loops); /* In all stages together; 0 if there are none. */
AxisMask staged_axes(Ir *ir, const Loops *loops);

/* Whether memory runs along the rows for one operand, and across them for another. */
bool needs_splitting_to_stage(Ir *ir, const Nest *nest);
void add_stages(Ir *ir, Loops *loops);

/* tile.c */
void choose_tiles(Ir *ir, const Target *target, Loops *loops);
double column_chunk(const Nest *nest, double columns, double least); /* Its rows. */
const Expr *place_in_tile(Ir *ir, const Loops *loops, int axis);

/* Makes the loops store a partial result for each tile of the reduced axes, and returns the nest
 * that finishes the job. */
Nest split_reduction(Ir *ir, Loops *loops);

/* scratch.c */
Tensor *add_local(Ir *ir, Loops *loops, KilnDType dtype, const Expr *count);
void plan_passes(Ir *ir, const Target *target, Loops *loops);

/* prefetch.c */
void plan_prefetches(Ir *ir, Loops *loops);

enum {
    LONG_ROW_POINTS = 32768, /* Such a row leaves the caches between passes. */
    MAX_STAGED_COLUMNS = 64, /* Along a reduced axis, which a tile cannot divide. */
    MAX_STAGED_ROWS = 1024
};

#endif
