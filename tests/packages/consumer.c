/* A user's program. It doubles three numbers, with the object named, or else by compiling. */
#include <kiln.h>

#include <stdio.h>
#include <string.h>

static KilnStatus compile(KilnProgram **program, KilnError *error) {
    const char *text = "input x: f32[n]\ny = mul(x, 2)\noutput y";
    KilnGraph *graph = NULL;
    KilnStatus status = kiln_graph_parse(text, strlen(text), &graph, error);
    if (status == KILN_OK) {
        status = kiln_compile(NULL, graph, program, error);
    }
    kiln_graph_destroy(graph);
    return status;
}

int main(int argc, char **argv) {
    float x[] = {1, 2, 3};
    float y[3];
    int64_t size = 3;
    DLTensor input = {.data = x,
                      .device = {kDLCPU, 0},
                      .ndim = 1,
                      .dtype = kiln_dtype_to_dlpack(KILN_F32),
                      .shape = &size};
    DLTensor output = input;
    output.data = y;

    KilnProgram *program;
    KilnError error;
    if ((argc > 1 ? kiln_load_file(argv[1], NULL, &program, &error) : compile(&program, &error)) ||
        kiln_run_into(program, &input, 1, &output, 1, NULL, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("%g %g %g\n", y[0], y[1], y[2]);
    kiln_program_destroy(program);
    return 0;
}
