/* Compiling to bytes, and loading them: what works, and what is refused. */
#include "tests/integration/library/support.h"

#include <elf.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(load, .init = use_test_daemon, .fini = free_all, .timeout = 300);

static const char negate[] = "input x: f32[]\ny = neg(x)\noutput y";

static KilnCompiled object_of(const char *text) {
    KilnCompiled object;
    SUCCEEDS(kiln_compile_object(NULL, graph_of(text), &object, &error));
    return object;
}

static float result_for(KilnProgram *program, float x) {
    float y = 0;
    DLTensor both[] = {tensor(&x, KILN_F32, 0, NULL, NULL), tensor(&y, KILN_F32, 0, NULL, NULL)};
    SUCCEEDS(kiln_run_into(program, both, 1, both + 1, 1, NULL, &error));
    return y;
}

Test(load, other_names_share_an_object_and_keep_their_own_signature) {
    KilnCompiled first = object_of(negate);
    const char *renamed = "input value: f32[]\nnegated = neg(value)\noutput negated";
    KilnCompiled second = object_of(renamed);
    cr_expect(second.was_cached && second.size == first.size);

    KilnProgram *program = NULL;
    SUCCEEDS(kiln_load(first.data, first.size, graph_of(renamed), &program, &error));
    cr_expect_str_eq(kiln_signature(program)->inputs[0].name, "value");
    cr_expect_str_eq(kiln_signature(program)->outputs[0].name, "negated");
    kiln_program_destroy(program);
    SUCCEEDS(kiln_load(first.data, first.size, NULL, &program, &error));
    cr_expect_str_eq(kiln_signature(program)->outputs[0].name, "output0");
    kiln_program_destroy(program);
    FAILS(kiln_load(first.data, first.size, graph_of("output arange(3)"), &program, &error),
          KILN_ERROR_ARGUMENT, "not compiled from this graph");
    kiln_free(first.data);
    kiln_free(second.data);
}

/* More of them than a process may usually have descriptors. */
Test(load, each_load_gives_the_object_asked_for) {
    enum {
        COUNT = 1200
    };
    KilnCompiled objects[] = {object_of(negate), object_of("input x: f32[]\noutput mul(x, x)")};
    KilnProgram *programs[COUNT];
    for (int i = 0; i < COUNT; i++) {
        SUCCEEDS(kiln_load(objects[i % 2].data, objects[i % 2].size, NULL, &programs[i], &error));
        cr_assert_eq(result_for(programs[i], 3), i % 2 ? 9 : -3);
        if (i % 7 == 0) {
            kiln_program_destroy(programs[i]);
            programs[i] = NULL;
        }
    }
    for (int i = 0; i < COUNT; i++)
        kiln_program_destroy(programs[i]);
    kiln_free(objects[0].data);
    kiln_free(objects[1].data);
}

Test(load, what_cannot_run_is_refused) {
    KilnCompiled object = object_of(negate);
    KilnProgram *program = NULL;
    for (size_t size = sizeof(Elf64_Ehdr); size < object.size; size += 499)
        FAILS(kiln_load(object.data, size, NULL, &program, &error), KILN_ERROR_ARGUMENT,
              "cut short");
    FAILS(kiln_load(negate, sizeof negate, NULL, &program, &error), KILN_ERROR_ARGUMENT,
          "not an object that Kiln compiled");
    FAILS(kiln_load_file(KILN_BINARY_DIR "/none.so", NULL, &program, &error), KILN_ERROR_SYSTEM,
          "none.so: No such file");

    KilnObject head = {.abi_version = KILN_ABI_VERSION};
    snprintf(head.target, sizeof head.target, "%s", kiln_client_target(NULL));
    char *stored = memmem(object.data, object.size, &head, offsetof(KilnObject, input_count));
    cr_assert(stored);
    stored[offsetof(KilnObject, target)] = '?';
    FAILS(kiln_load(object.data, object.size, NULL, &program, &error), KILN_ERROR_TARGET,
          "this CPU cannot run code for the target '?");
    stored[0] = 99;
    FAILS(kiln_load(object.data, object.size, NULL, &program, &error), KILN_ERROR_PROTOCOL,
          "ABI version 99");
    ((Elf64_Ehdr *)object.data)->e_machine = EM_RISCV;
    FAILS(kiln_load(object.data, object.size, NULL, &program, &error), KILN_ERROR_TARGET,
          "another architecture");
    cr_expect_null(program);
    kiln_free(object.data);
}

Test(load, objects_can_be_left_for_a_profiler) {
    char directory[] = KILN_BINARY_DIR "/objects-XXXXXX";
    cr_assert(mkdtemp(directory));
    setenv("KILN_OBJECT_DIR", directory, 1);
    cr_expect_eq(result_for(program_of(negate), 2), -2);
    unsetenv("KILN_OBJECT_DIR");

    char pattern[sizeof directory + 16];
    snprintf(pattern, sizeof pattern, "%s/kiln-*.so", directory);
    glob_t found;
    cr_assert(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    KilnProgram *program = NULL;
    SUCCEEDS(kiln_load_file(found.gl_pathv[0], NULL, &program, &error));
    unlink(found.gl_pathv[0]);
    rmdir(directory);
    cr_expect_eq(result_for(program, 5), -5);
    kiln_program_destroy(program);
    globfree(&found);
}

Test(load, preparing_checks_the_graph) {
    SUCCEEDS(kiln_prepare(NULL, graph_of(negate), &error));
    FAILS(kiln_prepare(NULL, graph_of("input a: bool[]\noutput neg(a)"), &error), KILN_ERROR_GRAPH,
          "neg");
}

Test(load, the_daemons_errors_come_back_with_names) {
    KilnProgram *program = NULL;
    KilnGraph *graph = graph_of("input a: f32[2], b: f32[3]\n\nbad = add(a, b)\noutput bad");
    FAILS(kiln_compile(NULL, graph, &program, &error), KILN_ERROR_GRAPH,
          "line 3, column 7: node 0 (bad = add)");
}
