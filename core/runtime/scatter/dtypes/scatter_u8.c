/* Scatters of u8. */
#define DTYPE u8
#include "core/runtime/scatter/scatter_template.h"
