/* The f32 micro-kernels, which f16 shares once it is widened. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_TILE_F32_H
#define KILN_CORE_RUNTIME_PRODUCT_TILE_F32_H

#include "core/runtime/product/kernels.h"

void tiles_f32(const TileProduct *product);

#endif
