add_library(kiln_connection STATIC connection.c dial.c exchange.c keygen.c private_daemon.c)
target_link_libraries(kiln_connection PUBLIC kiln_proto ${CMAKE_DL_LIBS})
