/* Operators that take evenly spaced positions of one axis. */
#ifndef KILN_CORE_DECOMPOSE_SLICES_H
#define KILN_CORE_DECOMPOSE_SLICES_H

#include "core/decompose/site.h"

/* Positions start, start + step, ... of one axis. */
typedef struct {
    int axis;
    const Expr *start;
    const Expr *length;
    int64_t step;
} Span;

/* Checked: from the node's dim, start, end and step, and from its dim and index. */
Span span_of_slice(const Site *site, Shape shape);
Span span_of_select(const Site *site, Shape shape);

#endif
