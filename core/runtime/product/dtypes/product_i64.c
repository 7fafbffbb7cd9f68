/* Products of i64. */
#define NAME i64
#define DTYPE i64
#define SUM i64
#define TILES tiles_i64
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
