file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kiln_connection STATIC ${sources})
target_link_libraries(kiln_connection PUBLIC kiln_proto ${CMAKE_DL_LIBS})
