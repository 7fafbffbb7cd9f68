pkg_check_modules(CACHE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL sqlite3 hiredis)

add_library(kiln_cache STATIC blob.c memory.c shared.c store.c store_file.c)
target_link_libraries(kiln_cache PUBLIC kiln_proto PkgConfig::CACHE_LIBRARIES)
