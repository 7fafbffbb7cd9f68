/* Sizes and shapes as definitions need them: read from arguments, taken apart, and checked. */
#ifndef KILN_CORE_DECOMPOSE_SHAPES_H
#define KILN_CORE_DECOMPOSE_SHAPES_H

#include "core/ir/print.h"

/* Give the cause alone: decompose_graph adds the place and the operands' types. */
#define REFUSE(ir, ...) arena_fail((ir)->arena, KILN_ERROR_GRAPH, __VA_ARGS__)

#define SHAPE(ir, ...)                                                                             \
    shape_of(ir, COUNT_OF(((const Expr *[]){__VA_ARGS__})), (const Expr *[]){__VA_ARGS__})
#define NO_AXES ((Shape){0})

/* These refuse the graph if the sizes can never agree, and otherwise leave a check for run time
 * where one is needed. `rule` goes into the object, so it is a literal. */
void need_at_most(Ir *ir, const Expr *left, const Expr *right, const char *rule);
void need_at_least(Ir *ir, const Expr *size, int64_t least, const char *rule);
void need_shape(Ir *ir, Shape found, Shape expected, const char *rule);
void need_broadcast(Ir *ir, Shape from, Shape to, const char *rule);

/* Returns the plainer of the two. */
const Expr *need_equal(Ir *ir, const Expr *left, const Expr *right, const char *rule);

void need_rank_within_limit(Ir *ir, int rank);

/* Refuses a shape whose known sizes are already past the limit. */
void need_size_within_limit(Ir *ir, KilnDType dtype, Shape shape);

const Expr *size_of_arg(Ir *ir, Arg size);

/* One size for each item of the list, of any sign. */
Shape sizes_of_arg(Ir *ir, Arg list);

/* The same, but none may be negative. */
Shape shape_of_arg(Ir *ir, Arg list);

/* A position that counts from the end if it is negative. */
const Expr *position_from_start(Ir *ir, const Expr *position, const Expr *size);

/* The axis that `dim` names. As in PyTorch, rank 0 takes the dims of rank 1. */
int axis_of_dim(Ir *ir, int64_t dim, int rank);

/* Axes [from, to). */
static inline Shape shape_part(Shape shape, int from, int to) {
    return from < to ? (Shape){to - from, shape.sizes + from} : NO_AXES;
}

/* Puts `inserted` in place of `removed` axes, starting with axis `at`. */
Shape shape_splice(Ir *ir, Shape shape, int at, int removed, Shape inserted);
Shape shape_join(Ir *ir, Shape first, Shape second);
Shape shape_resized(Ir *ir, Shape shape, int axis, const Expr *size);
Shape shape_without(Ir *ir, Shape shape, AxisMask axes);
Shape shape_broadcast(Ir *ir, Shape left, Shape right);

/* Whether some size is known to be zero. */
bool shape_is_known_empty(Shape shape);

/* The mask of axes [from, to). */
static inline AxisMask axis_range(int from, int to) {
    return axis_bit(to) - axis_bit(from);
}

#endif
