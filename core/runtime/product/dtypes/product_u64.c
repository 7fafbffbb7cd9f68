/* Products of u64. */
#define NAME u64
#define DTYPE i64
#define SUM i64
#define TILES tiles_u64
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
