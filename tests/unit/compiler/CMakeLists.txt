kiln_add_test(compiler_test SOURCES index.c stages.c LIBRARIES kiln_core)
