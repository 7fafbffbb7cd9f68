/* Running sums of bool. */
#include "core/runtime/routine.h"

#undef bool /* It is pasted into names. */
#define DTYPE bool
#define LANE bool
#define SUM u64
#include "core/runtime/scan/scan_template.h"
