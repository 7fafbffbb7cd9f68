/* Products of i8. */
#define WITHOUT_64_BIT_LANES
#define NAME i8
#define DTYPE i8
#define SUM i32
#define TILES tiles_i8
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
