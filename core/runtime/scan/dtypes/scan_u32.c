/* Running sums of u32. */
#define DTYPE u32
#define LANE u32
#define SUM u32
#define WITHOUT_64_BIT_LANES
#include "core/runtime/scan/scan_template.h"
