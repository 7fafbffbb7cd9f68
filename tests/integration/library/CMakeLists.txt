kiln_add_test(library_integration SOURCES run.c load.c locale.c support.c LIBRARIES kiln)

# A locale with a decimal comma, which few machines have installed.
set(locale ${CMAKE_CURRENT_BINARY_DIR}/de_DE)
add_custom_command(OUTPUT ${locale}/LC_NUMERIC COMMAND localedef -i de_DE -f ISO-8859-15 ${locale})
target_sources(library_integration PRIVATE ${locale}/LC_NUMERIC)
target_compile_definitions(library_integration PRIVATE TEST_LOCALES="${CMAKE_CURRENT_BINARY_DIR}")

# The tests share one private daemon, so that its cache serves them all.
set(home ${CMAKE_CURRENT_BINARY_DIR}/home)
target_compile_definitions(library_integration PRIVATE TEST_HOME="${home}")
add_test(NAME library_daemon_stop COMMAND kiln_cli stop)
set_tests_properties(library_daemon_stop PROPERTIES FIXTURES_CLEANUP library_daemon
                                                    ENVIRONMENT "KILN_HOME=${home};KILN_SERVER=")
set_tests_properties(library_integration PROPERTIES FIXTURES_REQUIRED library_daemon)
