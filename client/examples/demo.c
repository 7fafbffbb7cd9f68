/* `make demo`: compiles a graph through the daemon, runs it, and checks it against plain C. */
#include <kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    ROWS = 512,
    COLUMNS = 1024,
    RUNS = 200
};

/* The constant differs on each run, so that the first compile is never in the cache. */
#define GRAPH                                                                                      \
    "input x: f32[rows, 1024]\n"                                                                   \
    "input bias: f32[1024]\n"                                                                      \
    "h = silu(add(x, bias))\n"                                                                     \
    "y = softmax(mul(h, %.9f), dim=-1)\n"                                                          \
    "output y\n"

static float x[ROWS][COLUMNS];
static float bias[COLUMNS];
static float y[ROWS][COLUMNS];
static float expected[ROWS][COLUMNS];

static KilnError error;

static void check(KilnStatus status) {
    if (status != KILN_OK) {
        fprintf(stderr, "demo: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static DLTensor tensor(void *data, int rank, int64_t *shape) {
    return (DLTensor){.data = data,
                      .device = {kDLCPU, 0},
                      .ndim = rank,
                      .dtype = kiln_dtype_to_dlpack(KILN_F32),
                      .shape = shape};
}

static KilnProgram *compile(KilnClient *client, const KilnGraph *graph, const char *label) {
    double start = milliseconds();
    KilnCompiled object;
    KilnProgram *program = NULL;
    check(kiln_compile_object(client, graph, &object, &error));
    check(kiln_load(object.data, object.size, graph, &program, &error));
    printf("%-15s %9.3f ms  (%s)\n", label, milliseconds() - start,
           object.was_cached ? "from the daemon's cache" : "built by cc");
    kiln_free(object.data);
    return program;
}

static void run(KilnProgram *program) {
    int64_t shape[] = {ROWS, COLUMNS};
    DLTensor inputs[] = {tensor(x, 2, shape), tensor(bias, 1, shape + 1)};
    DLTensor output = tensor(y, 2, shape);
    double best = INFINITY;
    for (int i = 0; i < RUNS; i++) {
        double start = milliseconds();
        check(kiln_run_into(program, inputs, 2, &output, 1, NULL, &error));
        best = fmin(best, milliseconds() - start);
    }
    printf("%-15s %9.3f ms  (best of %d; %s, %d threads)\n", "run", best, RUNS,
           kiln_signature(program)->target, kiln_threads());
}

static void run_in_plain_c(double scale) {
    double start = milliseconds();
    for (int row = 0; row < ROWS; row++) {
        double weights[COLUMNS];
        double total = 0;
        for (int column = 0; column < COLUMNS; column++) {
            double sum = (double)x[row][column] + bias[column];
            weights[column] = exp(sum / (1 + exp(-sum)) * scale);
            total += weights[column];
        }
        for (int column = 0; column < COLUMNS; column++)
            expected[row][column] = (float)(weights[column] / total);
    }
    printf("%-15s %9.3f ms  (one thread, in double)\n", "plain C", milliseconds() - start);
}

static bool results_agree(void) {
    const double tolerance = 1e-5;
    int wrong = 0;
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            wrong += !(fabs((double)y[row][column] / expected[row][column] - 1) <= tolerance);
    printf("\n%d of %d results are right.\n", ROWS * COLUMNS - wrong, ROWS * COLUMNS);
    return !wrong;
}

int main(void) {
    for (int column = 0; column < COLUMNS; column++) {
        bias[column] = cosf((float)column);
        for (int row = 0; row < ROWS; row++)
            x[row][column] = 3 * sinf((float)(row * COLUMNS + column));
    }
    double scale = 1 + fmod(milliseconds(), 1e7) * 1e-8;
    char text[sizeof GRAPH + 16];
    snprintf(text, sizeof text, GRAPH, scale);
    printf("%s\n", text);

    KilnGraph *graph = NULL;
    KilnClient *client = NULL;
    check(kiln_graph_parse(text, strlen(text), &graph, &error));
    check(kiln_client_create(NULL, &client, &error));
    kiln_program_destroy(compile(client, graph, "cold compile"));
    KilnProgram *program = compile(client, graph, "cached compile");
    run(program);
    run_in_plain_c(scale);

    kiln_program_destroy(program);
    kiln_client_destroy(client);
    kiln_graph_destroy(graph);
    return results_agree() ? EXIT_SUCCESS : EXIT_FAILURE;
}
