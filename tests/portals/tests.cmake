ulnet_add_tests(portals unit)
