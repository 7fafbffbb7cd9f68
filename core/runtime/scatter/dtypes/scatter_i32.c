/* Scatters of i32. */
#define DTYPE i32
#include "core/runtime/scatter/scatter_template.h"
