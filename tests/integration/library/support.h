/* Programs and tensors for tests that use libkiln as a user does. */
#ifndef KILN_TESTS_INTEGRATION_LIBRARY_SUPPORT_H
#define KILN_TESTS_INTEGRATION_LIBRARY_SUPPORT_H

#include <criterion/criterion.h>
#include <kiln.h>
#include <string.h>

extern KilnError error;

#define SUCCEEDS(call) cr_assert_eq(call, KILN_OK, "%s", error.message)
#define FAILS(call, status, words)                                                                 \
    cr_expect((call) == (status) && strstr(error.message, words), "it said: %s", error.message)

#define AXES(...)                                                                                  \
    (int64_t[]) {                                                                                  \
        __VA_ARGS__                                                                                \
    }

/* A suite's `init` and `fini`. The graphs and programs below last until the second. */
void use_test_daemon(void);
void free_all(void);

KilnGraph *graph_of(const char *text);
KilnProgram *program_of(const char *text);

DLTensor tensor(void *data, KilnDType dtype, int rank, int64_t *shape, int64_t *strides);
DLTensor vector(float *data, int64_t *length);

#endif
