pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET GLOBAL msgpack-c msgpack)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(kiln_proto STATIC ${sources})
target_link_libraries(kiln_proto PUBLIC PkgConfig::MSGPACK m)
