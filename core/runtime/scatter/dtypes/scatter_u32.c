/* Scatters of u32. */
#define DTYPE u32
#include "core/runtime/scatter/scatter_template.h"
