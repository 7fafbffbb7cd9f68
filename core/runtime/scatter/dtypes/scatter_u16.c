/* Scatters of u16. */
#define DTYPE u16
#include "core/runtime/scatter/scatter_template.h"
