/* Products of i16. */
#define WITHOUT_64_BIT_LANES
#define NAME i16
#define DTYPE i16
#define SUM i32
#define TILES tiles_i16
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
