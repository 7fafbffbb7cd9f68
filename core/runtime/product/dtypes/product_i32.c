/* Products of i32. */
#define WITHOUT_64_BIT_LANES
#define NAME i32
#define DTYPE i32
#define SUM i32
#define TILES tiles_i32
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
