ulnet_add_tests(runtime threaded)
