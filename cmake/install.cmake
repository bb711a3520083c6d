# What `cmake --install` installs: the components `library` and `program`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Other projects can `find_package(ulnet)` and link to ulnet::ulnet, or use pkg-config.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
# After `sudo cmake --install`, the owner of the build can remove root's files but not write them.
install(CODE "if(NOT CMAKE_INSTALL_COMPONENT)
                file(REMOVE [[${CMAKE_BINARY_DIR}/install_manifest.txt]])
              endif()")
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/ulnet)
install(TARGETS ulnet-static ulnet-shared EXPORT ulnet-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET ulnet-watchdog-static)
  install(TARGETS ulnet-watchdog-static ulnet-watchdog-shared EXPORT ulnet-targets)
endif()
if(TARGET ulnet-fs-static)
  install(TARGETS ulnet-fs-static ulnet-fs-shared EXPORT ulnet-targets)
endif()
install(DIRECTORY include/ulnet TYPE INCLUDE)
install(EXPORT ulnet-targets NAMESPACE ulnet:: DESTINATION ${package_directory})
write_basic_package_version_file(ulnet-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/ulnet-config.cmake.in ulnet-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ulnet-config.cmake
              ${PROJECT_BINARY_DIR}/ulnet-config-version.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(ulnet_install_pkg_config name link_flags required_modules)
  configure_file(packaging/ulnet.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
if(ULNET_RDMA)
  set(rdma_modules "librdmacm libibverbs")
endif()
ulnet_install_pkg_config(ulnet -l:libulnet.a "${rdma_modules}")
ulnet_install_pkg_config(ulnet-shared -lulnet "")
if(TARGET ulnet-fs-static)
  ulnet_install_pkg_config(ulnet-fs -l:libulnet-fs.a "ulnet libisal")
  ulnet_install_pkg_config(ulnet-fs-shared -lulnet-fs ulnet-shared)
endif()
install(FILES packaging/default-std.specs DESTINATION ${CMAKE_INSTALL_LIBDIR}/ulnet)

if(NOT ULNET_PROGRAMS)
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
install(TARGETS ulnet ulnet-bench)
install(FILES packaging/ulnet.service DESTINATION lib/systemd/system)
install(FILES packaging/sysusers.conf DESTINATION lib/sysusers.d RENAME ulnet.conf)
install(DIRECTORY docs/ TYPE DOC)

# Installs what `ulnet generate KIND` prints.
function(ulnet_install_generated kind directory name)
  set(generated_file ${PROJECT_BINARY_DIR}/ulnet.${kind})
  install(CODE "file(REMOVE [[${generated_file}]])
                execute_process(COMMAND [[$<TARGET_FILE:ulnet>]] generate ${kind}
                                OUTPUT_FILE [[${generated_file}]] COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${generated_file} DESTINATION ${directory} RENAME ${name})
endfunction()
ulnet_install_generated(man ${CMAKE_INSTALL_MANDIR}/man8 ulnet.8)
ulnet_install_generated(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions ulnet)

if(PROJECT_IS_TOP_LEVEL)
  include(packaging/deb.cmake)
endif()
