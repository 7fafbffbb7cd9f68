/* The key that a node's random numbers are drawn with. */
#ifndef KILN_CORE_DECOMPOSE_RANDOM_H
#define KILN_CORE_DECOMPOSE_RANDOM_H

#include "core/decompose/site.h"

/* A 0-d i64, from the node's seed and stream. */
Tensor *random_key_of(const Site *site);

/* Refuses a probability outside [0, 1]. */
void random_need_probability(Ir *ir, double probability);

#endif
