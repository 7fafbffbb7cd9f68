/* Scatters of bool. */
#include "core/runtime/routine.h"

#undef bool /* It is pasted into names. */
#define DTYPE bool
#define IS_BOOL
#include "core/runtime/scatter/scatter_template.h"
