kiln_add_test(library_integration SOURCES run.c load.c support.c LIBRARIES kiln)

# The tests share one private daemon, so that its cache serves them all.
set(home ${CMAKE_CURRENT_BINARY_DIR}/home)
target_compile_definitions(library_integration PRIVATE TEST_HOME="${home}")
add_test(NAME library_daemon_stop COMMAND kiln_cli stop)
set_tests_properties(library_daemon_stop PROPERTIES FIXTURES_CLEANUP library_daemon
                                                    ENVIRONMENT "KILN_HOME=${home};KILN_SERVER=")
set_tests_properties(library_integration PROPERTIES FIXTURES_REQUIRED library_daemon)
