/* Loop nests, and the kernels that lowering makes of them and fusion merges. */
#ifndef KILN_CORE_IR_NEST_H
#define KILN_CORE_IR_NEST_H

#include "core/ir/rewrite.h"
#include "core/ir/tensor.h"
#include "core/runtime/program.h"

typedef struct {
    Tensor *buffer;
    const Expr *offset; /* Linear in the axes, and different at each point of those it uses. */
    const Expr *value;
} Store;

/* The stores happen at each point of the axes, in any order. Every reduction in them runs over
 * all the `reduced` axes; a store whose offset uses none of those happens once a row. */
typedef struct {
    int rank;
    const Expr *extents[MAX_AXES]; /* From the outermost in memory to the innermost. */
    AxisMask reduced;
    LIST(Store) stores;
} Nest;

/* What a call reads or writes. It is absent if it has no strides. */
typedef struct {
    KilnDType dtype;
    Shape shape;
    const Expr *const *strides;
    Tensor *buffer; /* Null where a prologue or an epilogue stands in for it. */
    const Expr *offset;
    Nest *prologue; /* Stores to a block. */
} CallOperand;

typedef struct {
    /* For a product, the epilogue, over the result's axes; it loads from a block. After fusion it
     * has no stores unless it does more than copy. */
    Nest nest;
    const Call *call;
    LIST(CallOperand) operands; /* Then the results. */
    bool is_piecewise;          /* It holds a cat, whose loops are worth splitting. */
    const Expr *tile_rows;      /* If it keeps sums of columns, the rows in each; else null. */
    LIST(int) nodes;            /* The graph's nodes that it computes, with repeats. */
} Kernel;

typedef LIST(Kernel *) KernelList;
typedef LIST(Tensor *) TensorList;

/* A load or a store. */
typedef struct {
    Tensor *buffer;
    const Expr *offset;
    bool is_store;
} Access;
typedef LIST(Access) AccessList;

static inline Shape nest_shape(const Nest *nest) {
    return (Shape){nest->rank, nest->extents};
}

static inline AxisMask nest_all_axes(const Nest *nest) {
    return axis_bit(nest->rank) - 1;
}

static inline bool is_reduced_axis(const Nest *nest, int axis) {
    return nest->reduced & axis_bit(axis);
}

static inline bool reduces_rows(const Nest *nest) {
    return is_reduced_axis(nest, nest->rank - 1);
}

/* With no stores. */
Nest nest_over(Shape shape, AxisMask reduced);

/* The estimated number of points along some of the axes. */
double nest_points(const Nest *nest, AxisMask axes);

ExprList nest_exprs(Ir *ir, const Nest *nest);
AccessList nest_accesses(Ir *ir, const Nest *nest); /* Stores first. */

bool nests_have_same_extents(const Nest *first, const Nest *second);
bool nest_has_reduction(const Nest *nest);

/* Whether something in it needs a finished reduction at each point of the row. */
bool nest_revisits_rows(const Nest *nest);

/* Whether each access stays put or moves by one along the last axis, as a block's rows do. */
bool nest_runs_along_rows(Ir *ir, const Nest *nest);

/* `domain`, with the stores of `nest` rewritten. */
Nest nest_rewrite(Rewriter *rewriter, const Nest *nest, Nest domain);
Nest nest_substitute(Ir *ir, const Nest *nest, Nest domain, const Expr *const *axes);

/* Orders axes from the largest stride to the smallest. Earlier accesses decide first. */
void order_by_stride(Ir *ir, AccessList accesses, int rank, int *order);

/* The same stores with axes split to remove divisions, put in memory order, then merged. */
Nest nest_normalise(Ir *ir, const Nest *nest);

/* The buffers that a kernel touches, with repeats. */
TensorList kernel_reads(Ir *ir, const Kernel *kernel);
TensorList kernel_writes(Ir *ir, const Kernel *kernel);

#endif
