kiln_add_test(cache_tests SOURCES store.c tiers.c LIBRARIES kiln_cache service_support)
