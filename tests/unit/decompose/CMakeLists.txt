kiln_add_test(decompose_test SOURCES outcome.c errors.c reference.c sweep.c types.c LIBRARIES kiln_core)
