/* The tables of core/runtime/program.h, as C. */
#ifndef KILN_CORE_EMIT_TABLES_H
#define KILN_CORE_EMIT_TABLES_H

#include "core/emit/emit.h"
#include "core/emit/function.h"

typedef struct {
    const char *name;
    Function function;
} NamedFunction;

/* `functions` gives each Loops its NamedFunction. Adds the units of the routines that it calls. */
const char *emit_tables(Ir *ir, const Scheduled *scheduled, const Table *functions,
                        Compilation *compilation);

#endif
