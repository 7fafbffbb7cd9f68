/* The state of writing one function.
 *
 * Indices are scalar int64_t. Values are always vectors: one that is the same in every lane is a
 * splat, so scalars, broadcasts and tensors take one path. Each is named once in the outermost
 * scope that has all its axes. In a vector loop it is written `copies` times, side by side. */
#ifndef KILN_CORE_EMIT_WRITER_H
#define KILN_CORE_EMIT_WRITER_H

#include "core/emit/function.h"

typedef struct {
    const char *name;
    bool has_copies;
    bool is_live;
} Variable;

typedef struct {
    Ir *ir;
    Arena *arena; /* For what the finished function does not need. */
    const Target *target;
    const Loops *loops;
    Function function;
    Text declarations;
    Text code;
    int depth;

    Table variables; /* By expression, and whether it is for one lane. */
    LIST(Variable *) in_scope;
    int variable_count;
    Table pointers; /* By buffer. */
    Table declared; /* Symbols and the like. */

    AxisMask bound; /* The loops that are open. */
    int pass;       /* Reductions of earlier passes are finished. */
    bool row_may_be_empty;
    int copies;
    const char *lanes; /* How many are in use: "LANES", a number or a variable. */
    bool in_lane_loop; /* The vector axis is a scalar for now. */
} Writer;

/* writer.c */
PRINTF_LIKE(2) void write_line(Writer *writer, const char *format, ...);
PRINTF_LIKE(2) const char *formatted(Writer *writer, const char *format, ...);

/* Call it after writing the line that opens a brace. Returns what close_scope needs. */
int open_scope(Writer *writer);
void close_scope(Writer *writer, int scope);

bool fills_lanes(const Writer *writer);
bool is_vector(const Writer *writer, const Expr *expr);
Variable *find_variable(const Writer *writer, const Expr *expr);
Variable *new_variable(Writer *writer, const char *prefix, bool has_copies);
void bind_variable(Writer *writer, const Expr *expr, Variable *variable);
const char *copy_name(Writer *writer, const Variable *variable, int copy);

static inline int copy_count(const Writer *writer, const Variable *variable) {
    return variable->has_copies ? writer->copies : 1;
}

static inline const char *type_name(KilnDType type) {
    return dtype_info[type].name;
}

/* Declares `name`, at the top of the function, once. */
const char *declare_size(Writer *writer, const char *name, const char *source);

/* Returns from the function with a fault if `condition` holds. */
void write_fault(Writer *writer, const Expr *site, const char *condition, const char *details);

/* indices.c */
const Expr *index_source(const Expr *checked); /* The integer value, not widened. */
const char *index_code(Writer *writer, const Expr *index);
const char *name_index(Writer *writer, const Expr *atom, const char *code); /* And checks it. */
const char *index_code_for_copy(Writer *writer, const Expr *index, int copy);
void declare_local(Writer *writer, Tensor *local);
const char *address_code(Writer *writer, Tensor *buffer, const Expr *offset, int copy);
const char *guard_code(Writer *writer, const Expr *offset); /* Null if there is none. */

/* values.c */
const char *value_code(Writer *writer, const Expr *value, int copy);
const Expr *stored_value(const Store *store);
void write_stores(Writer *writer, int count, const Store *stores);

#endif
