/* What the tests of products and attention share: tensors in odd layouts between guard pages, and
 * a host whose workers take tasks in a random order. */
#ifndef KILN_TESTS_UNIT_PRODUCT_FIXTURE_H
#define KILN_TESTS_UNIT_PRODUCT_FIXTURE_H

#include "core/runtime/routine.h"

#define TENSOR_RANK 4

typedef struct {
    char *mapping;
    size_t bytes;
} Guarded;

typedef struct {
    KilnDType dtype;
    int rank;
    int64_t sizes[TENSOR_RANK], strides[TENSOR_RANK];
    char *data;
    Guarded memory;
} Tensor;

typedef enum {
    LAYOUT_CONTIGUOUS,
    LAYOUT_TRANSPOSED, /* The last two axes. */
    LAYOUT_PADDED,     /* Gaps between rows. */
    LAYOUT_SCATTERED,  /* Any order of axes, with gaps and negative strides. */
    LAYOUT_BROADCAST,  /* As scattered, but some strides are zero. */
    LAYOUT_COUNT
} TensorLayout;

/* Skips the test if this CPU cannot run the routines that it is linked with. */
void require_target(void);

void seed_random(uint64_t seed);
int64_t random_below(int64_t limit);
int64_t random_size(int64_t most); /* Log-uniform from 1, and now and then 0. */

/* Its memory is all ones, which is a NaN in every float type. */
Tensor tensor_new(KilnDType dtype, int rank, const int64_t *sizes, TensorLayout layout);
void tensor_free(Tensor *tensor);
void tensor_randomise(Tensor *tensor);
KilnView tensor_view(const Tensor *tensor);
int64_t tensor_count(const Tensor *tensor);

/* `position` counts in row-major order. */
char *tensor_element(const Tensor *tensor, int64_t position);

/* The elements in row-major order, to be freed. */
double *tensor_values(const Tensor *tensor);
uint64_t *tensor_bits(const Tensor *tensor);

/* Whether the memory between and around the elements is still all ones. Resets the elements. */
bool tensor_gaps_untouched(Tensor *tensor);

double value_at(const void *element, KilnDType dtype);
void set_value(void *element, KilnDType dtype, double value);
double epsilon_of(KilnDType dtype);

/* Runs on `workers`, in scratch sized for somewhat more. Returns the most tasks in one region. */
int64_t run_routine(const Routine *routine, RoutineCall call, int32_t workers);

/* As run_routine, but counts the tasks without running them. */
int64_t count_tasks(const Routine *routine, RoutineCall call, int32_t workers);

#endif
