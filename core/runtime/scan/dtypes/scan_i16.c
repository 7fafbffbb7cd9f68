/* Running sums of i16. */
#define DTYPE i16
#define LANE i32
#define SUM i32
#define WITHOUT_64_BIT_LANES
#include "core/runtime/scan/scan_template.h"
