/* The kernels of f16 products, which attention uses too. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F16_H
#define KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F16_H

#include "core/runtime/product/kernels.h"

extern const Kernels kernels_f16;

#endif
