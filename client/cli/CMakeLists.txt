file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(kiln_cli ${sources})
target_link_libraries(kiln_cli PRIVATE kiln_static kiln_connection kiln_proto)
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln)

install(TARGETS kiln_cli COMPONENT cli)
install(FILES kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT cli)
install(FILES completion/kiln.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME kiln COMPONENT cli)
install(FILES completion/_kiln DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions
        COMPONENT cli)
