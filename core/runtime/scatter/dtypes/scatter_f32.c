/* Scatters of f32. */
#define DTYPE f32
#include "core/runtime/scatter/scatter_template.h"
