/* Scatters of f64. */
#define DTYPE f64
#include "core/runtime/scatter/scatter_template.h"
