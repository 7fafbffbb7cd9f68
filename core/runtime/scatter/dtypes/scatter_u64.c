/* Scatters of u64. */
#define DTYPE u64
#include "core/runtime/scatter/scatter_template.h"
