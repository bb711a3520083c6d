ulnet_add_tests(wire unit)
