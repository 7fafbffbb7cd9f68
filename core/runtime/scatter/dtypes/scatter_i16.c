/* Scatters of i16. */
#define DTYPE i16
#include "core/runtime/scatter/scatter_template.h"
