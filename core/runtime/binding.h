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

#endif
