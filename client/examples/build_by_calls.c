/* Builds one step of gradient descent by calls, and runs it on parameters in place. */
#include <kiln.h>

#include <stdio.h>

static KilnGraph *build_step(void) {
    KilnGraph *graph = kiln_graph_create();
    KilnArg shape = kiln_text("[n]");
    KilnArg weights = kiln_graph_input(graph, "weights", KILN_F32, shape, kiln_none());
    KilnArg gradient = kiln_graph_input(graph, "gradient", KILN_F32, shape, kiln_none());
    KilnArg rate = kiln_graph_scalar(graph, "rate", KILN_F64);

    KilnArg clipped =
        kiln_graph_apply(graph, "clamp", KILN_ARGS(gradient, kiln_keyword("max", kiln_float(2))));
    KilnArg change = kiln_graph_apply(graph, "mul", KILN_ARGS(clipped, rate));
    KilnArg updated = kiln_graph_apply(graph, "sub", KILN_ARGS(weights, change));
    kiln_graph_output(graph, updated, kiln_none(), weights);
    return graph;
}

static DLTensor tensor(void *data, KilnDType dtype, int rank, int64_t *shape) {
    return (DLTensor){.data = data,
                      .device = {kDLCPU, 0},
                      .ndim = rank,
                      .dtype = kiln_dtype_to_dlpack(dtype),
                      .shape = shape};
}

int main(void) {
    float weights[] = {1, 1, 1};
    float gradient[] = {1, -2, 8};
    double rate = 0.25;
    int64_t length = 3;
    DLTensor inputs[] = {tensor(weights, KILN_F32, 1, &length),
                         tensor(gradient, KILN_F32, 1, &length), tensor(&rate, KILN_F64, 0, NULL)};

    KilnGraph *graph = build_step();
    KilnProgram *program = NULL;
    KilnError error;
    bool failed = kiln_graph_finish(graph, &error) || kiln_compile(NULL, graph, &program, &error) ||
                  kiln_run_into(program, inputs, 3, &inputs[0], 1, NULL, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("%g %g %g\n", weights[0], weights[1], weights[2]);
    kiln_program_destroy(program);
    kiln_graph_destroy(graph);
    return failed;
}
