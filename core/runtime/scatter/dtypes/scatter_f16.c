/* Scatters of f16. */
#define DTYPE f16
#define IS_HALF
#include "core/runtime/scatter/scatter_template.h"
