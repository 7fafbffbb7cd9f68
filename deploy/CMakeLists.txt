# What is installed beside libkiln and the CLI, which have their own rules; and the packages.

install(TARGETS kilnd COMPONENT daemon)
install(FILES kilnd.service kilnd.socket DESTINATION lib/systemd/system COMPONENT daemon)
install(FILES ${PROJECT_SOURCE_DIR}/server/kilnd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1
        COMPONENT daemon)
install(FILES ${PROJECT_SOURCE_DIR}/server/kilnd.bash RENAME kilnd
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT daemon)
install(FILES haproxy.cfg kilnd-remote.conf DESTINATION ${CMAKE_INSTALL_DOCDIR}/deploy
        COMPONENT manual)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC
        COMPONENT manual)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC COMPONENT manual)

if(SKBUILD)
  # The module starts the daemon beside it, since an environment's bin/ is often not on PATH.
  install(TARGETS kiln_python kilnd DESTINATION kiln COMPONENT wheel)
  install(TARGETS kiln_cli kilnd DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Kiln project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tensor compiler that runs as a service")
set(CPACK_PACKAGE_DESCRIPTION
    "kilnd turns tensor graphs into vectorised, threaded machine code and caches it.
This package also has the kiln command, and libkiln with its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian/compress-manuals.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc, libc6-dev, passwd, libdlpack-dev")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/post* debian/pre* debian/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
