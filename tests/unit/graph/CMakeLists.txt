kiln_add_test(graph_tests SOURCES text.c msgpack.c support.c LIBRARIES kiln_proto)
