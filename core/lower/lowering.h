/* What the files of this stage share. */
#ifndef KILN_CORE_LOWER_LOWERING_H
#define KILN_CORE_LOWER_LOWERING_H

#include "core/lower/lower.h"

typedef struct {
    int uses;          /* Places that read it, counted through views. Zero if it is dead. */
    double reuse;      /* How often an element is read, on average. */
    bool feeds_call;   /* Directly or through views. */
    bool is_broadcast; /* It, or a map of it, is stretched along some axis. */

    const Expr *element; /* Over its own axes, in terms of loads. */
    bool is_piecewise;   /* `element` holds a cat. */
    bool is_stored;      /* A kernel has written it to its home. */
    int gathered_by;     /* The last kernel that listed its node, plus one. */
} Usage;

typedef struct {
    Ir *ir;
    Usage *usage;   /* By tensor id, for the tensors that decomposition made. */
    Table products; /* The buffers that they write. */
    Kernels result;
} Lowering;

/* usage.c. The read that is all of a view's definition, or null for any other tensor. Rounding to
 * the dtype that the source has already does not count, since a store does that anyway. */
const Expr *view_read(const Tensor *tensor);
void count_uses(Lowering *lowering);

typedef struct {
    int size;        /* Distinct values. */
    int arithmetic;  /* Their cost, loads aside. */
    int whole_loads; /* Loads that use every axis that the expression does. */
    int product_loads;
    int index_factors; /* In its longest polynomial. */
} Weight;
Weight weigh(const Lowering *lowering, const Expr *expr);

/* layout.c */
bool place_in_output(Ir *ir, Tensor *value, Tensor *output);
void place_scatter_base(const Lowering *lowering, const Call *scatter);
void place_in_workspace(Ir *ir, Tensor *tensor, const Expr *element);
bool product_runs_transposed(Shape shape, const Expr *const *strides);

/* lower.c */
Kernel *add_kernel(Lowering *lowering, Kernel *kernel, int count, Tensor *const *sources);
void store_as(Lowering *lowering, Tensor *source, const Tensor *destination);
void store_tensor(Lowering *lowering, Tensor *tensor);

/* Stores what lies under the tensor's transposes and broadcasts, which others may share. */
void store_under_views(Lowering *lowering, Tensor *tensor);
const Expr *load_from_home(Ir *ir, const Tensor *tensor);

/* calls.c */
void lower_call(Lowering *lowering, const Call *call);

#endif
