/* The f32 micro-kernels, which f16 and bf16 share once they are widened. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_TILE_F32_H
#define KILN_CORE_RUNTIME_PRODUCT_TILE_F32_H

#include "core/runtime/product/kernels.h"

void tiles_f32(const TileProduct *product);

#endif
