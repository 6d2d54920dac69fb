# What is installed beside the programs, and the Debian package of it all.

add_executable(manual manual.c)
target_link_libraries(manual PRIVATE pt_cli)
set_target_properties(manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# man_page(PROGRAM SECTION generator's arguments..): the generator reads the program's --help.
function(man_page program section)
  set(page ${program}.${section})
  add_custom_command(OUTPUT ${page}.gz
    COMMAND ${program} --help > ${program}.help
    COMMAND manual ${ARGN} < ${program}.help > ${page}
    COMMAND gzip -9nf ${page}
    DEPENDS manual ${program} VERBATIM)
  add_custom_target(${program}-page ALL DEPENDS ${page}.gz)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}.gz
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()

man_page(pontoon 1 cli)
man_page(pontoon-mds 8 server pontoon-mds "metadata server of a Pontoon cluster")
man_page(pontoon-ds 8 server pontoon-ds "data server of a Pontoon cluster")

add_custom_command(OUTPUT completion
  COMMAND manual completion > commands
  COMMAND ${CMAKE_COMMAND} -E cat ${CMAKE_CURRENT_SOURCE_DIR}/completion.sh commands > completion
  DEPENDS manual completion.sh VERBATIM)
add_custom_target(pontoon-completion ALL DEPENDS completion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/completion RENAME pontoon
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# The units name the programs by their paths, and the prefix is final only at installation.
foreach(unit pontoon-mds.service pontoon-ds.service)
  install(CODE "
    set(BINDIR [[${CMAKE_INSTALL_BINDIR}]])
    cmake_path(ABSOLUTE_PATH BINDIR BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    configure_file([[${CMAKE_CURRENT_SOURCE_DIR}/${unit}.in]] [[${CMAKE_CURRENT_BINARY_DIR}/${unit}]] @ONLY)")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${unit} DESTINATION lib/systemd/system)
endforeach()
install(FILES sysusers.conf RENAME pontoon.conf DESTINATION lib/sysusers.d)

# The manual keeps its layout, so that its links work.
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION ${CMAKE_INSTALL_DATADIR}/pontoon
        USE_SOURCE_PERMISSIONS)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "Pontoon developers" CACHE STRING
    "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "pNFS file system with replicated metadata")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The metadata server, the data server and the command line of a Pontoon
cluster. Clients need only the NFS client of Linux.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, nfs-common, prometheus")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/postinst
    ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm ${CMAKE_CURRENT_SOURCE_DIR}/debian/postrm)
include(CPack)
