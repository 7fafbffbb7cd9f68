/* Scatters of bf16. */
#define DTYPE bf16
#define IS_HALF
#include "core/runtime/scatter/scatter_template.h"
