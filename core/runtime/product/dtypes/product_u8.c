/* Products of u8. */
#define WITHOUT_64_BIT_LANES
#define NAME u8
#define DTYPE u8
#define SUM i32
#define TILES tiles_u8
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
