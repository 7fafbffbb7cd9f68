/* Products of u16. */
#define WITHOUT_64_BIT_LANES
#define NAME u16
#define DTYPE u16
#define SUM i32
#define TILES tiles_u16
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
