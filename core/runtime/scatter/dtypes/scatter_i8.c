/* Scatters of i8. */
#define DTYPE i8
#include "core/runtime/scatter/scatter_template.h"
