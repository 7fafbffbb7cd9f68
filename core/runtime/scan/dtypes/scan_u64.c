/* Running sums of u64. */
#define DTYPE u64
#define LANE u64
#define SUM u64
#include "core/runtime/scan/scan_template.h"
