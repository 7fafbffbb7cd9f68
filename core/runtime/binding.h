/* What binding and running share. */
#ifndef KILN_CORE_RUNTIME_BINDING_H
#define KILN_CORE_RUNTIME_BINDING_H

#include "core/runtime/program.h"

/* Describes a call's operands. Their data is null if `arguments` is. */
void describe_operands(const Program *program, const CallSite *site, const int64_t *plan,
                       void *const *arguments, KilnView *views);

/* The call but for its host and scratch. `fused` stands in for those that the site has. */
RoutineCall describe_call(const CallSite *site, const int64_t *plan, const KilnView *views,
                          const Fused *const fused[3], int32_t workers);

static inline int64_t tiles_along(int64_t extent, int64_t tile) {
    if (!tile || extent <= tile) /* The usual case, which needs no division. */
        return !tile || extent > 0;
    return divide_up(extent, tile);
}

static inline int64_t count_tiles(const Launch *launch, const int64_t *plan) {
    const int64_t *extents = plan + launch->grid;
    int64_t count = 1;
    for (int k = 0; k < launch->rank; k++)
        count *= tiles_along(extents[k], extents[launch->rank + k]);
    return count;
}

#endif
