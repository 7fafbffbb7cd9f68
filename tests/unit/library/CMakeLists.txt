kiln_add_test(library_tests SOURCES calls.c tasks.c view.c LIBRARIES kiln_static)
