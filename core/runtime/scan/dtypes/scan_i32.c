/* Running sums of i32. */
#define DTYPE i32
#define LANE i32
#define SUM i32
#define WITHOUT_64_BIT_LANES
#include "core/runtime/scan/scan_template.h"
