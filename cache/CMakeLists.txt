pkg_check_modules(CACHE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL sqlite3 hiredis)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8) # Its header is all that is used.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kiln_cache STATIC ${sources})
target_include_directories(kiln_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(kiln_cache PUBLIC kiln_proto PkgConfig::CACHE_LIBRARIES)
