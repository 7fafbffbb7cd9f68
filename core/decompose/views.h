/* Views that other definitions build on. They check nothing. */
#ifndef KILN_CORE_DECOMPOSE_VIEWS_H
#define KILN_CORE_DECOMPOSE_VIEWS_H

#include "core/decompose/site.h"

/* Positions start, start + step, ... of one axis. */
typedef struct {
    int axis;
    const Expr *start;
    const Expr *length;
    int64_t step;
} Span;

/* These do check: from the node's dim, start, end and step, and from its dim and index. */
Span span_of_slice(const Site *site, Shape shape);
Span span_of_select(const Site *site, Shape shape);

Tensor *view_span(Ir *ir, Tensor *source, Span span);
Tensor *view_transposed(Ir *ir, Tensor *source, int first, int second);
Tensor *view_unsqueezed(Ir *ir, Tensor *source, int axis);

/* The axes must have size 1. */
Tensor *view_squeezed(Ir *ir, Tensor *source, AxisMask axes);

/* A 0-d tensor gets one axis, as PyTorch's indexing operators treat it. */
Tensor *view_with_an_axis(Ir *ir, Tensor *source);

/* As three axes: all before `from`, axes [from, to), and the rest. */
Tensor *view_in_three(Ir *ir, Tensor *source, int from, int to);

#endif
