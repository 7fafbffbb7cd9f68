/* Scatters of i64. */
#define DTYPE i64
#include "core/runtime/scatter/scatter_template.h"
