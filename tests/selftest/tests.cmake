ulnet_add_tests(selftest threaded)
