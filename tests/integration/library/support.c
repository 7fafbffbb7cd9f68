/* Keeps what a test makes, to free it at the end. */
#include "tests/integration/library/support.h"

#include <stdlib.h>

enum {
    MOST = 8
};

KilnError error;
static KilnGraph *graphs[MOST];
static KilnProgram *programs[MOST];
static int count;

void use_test_daemon(void) {
    setenv("KILN_HOME", TEST_HOME, 1);
    unsetenv("KILN_SERVER");
    unsetenv("KILN_TARGET");
}

void free_all(void) {
    for (int i = 0; i < count; i++) {
        kiln_graph_destroy(graphs[i]);
        kiln_program_destroy(programs[i]);
    }
    kiln_release_workspace();
}

KilnGraph *graph_of(const char *text) {
    cr_assert_lt(count, MOST);
    SUCCEEDS(kiln_graph_parse(text, strlen(text), &graphs[count], &error));
    return graphs[count++];
}

KilnProgram *program_of(const char *text) {
    KilnGraph *graph = graph_of(text);
    SUCCEEDS(kiln_compile(NULL, graph, &programs[count - 1], &error));
    return programs[count - 1];
}

DLTensor tensor(void *data, KilnDType dtype, int rank, int64_t *shape, int64_t *strides) {
    return (DLTensor){data, {kDLCPU, 0}, rank, kiln_dtype_to_dlpack(dtype), shape, strides, 0};
}

DLTensor vector(float *data, int64_t *length) {
    return tensor(data, KILN_F32, 1, length, NULL);
}
