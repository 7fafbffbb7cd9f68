/* The sources of core/runtime/, embedded at build time, and the units made from them. */
#ifndef KILN_CORE_EMIT_RUNTIME_FILES_H
#define KILN_CORE_EMIT_RUNTIME_FILES_H

#include "core/core.h"

typedef struct {
    const char *path; /* As an #include names it. Null after the last file. */
    const char *text;
} RuntimeFile;

extern const RuntimeFile runtime_files[];

/* Adds `source` as a unit, with the runtime's headers pasted in, and the units that they need. */
void add_generated_unit(Arena *arena, Compilation *compilation, const char *name,
                        const char *source);

/* Adds the runtime's NAME.c and the units that it needs, unless they are there already. */
void add_runtime_unit(Arena *arena, Compilation *compilation, const char *name);

#endif
