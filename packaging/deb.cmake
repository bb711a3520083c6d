# `./dev package` makes two Debian packages, so that a router needs no headers.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ulnet maintainers")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME ulnet)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS "systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/postinst
    ${CMAKE_CURRENT_LIST_DIR}/debian/prerm ${CMAKE_CURRENT_LIST_DIR}/debian/postrm)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "A Lustre client, an LNet router, and tools to test their networks.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libulnet-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS "libdw-dev, libibverbs-dev, libisal-dev, librdmacm-dev")
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ library, static and shared, and its headers.")
include(CPack)
