ulnet_add_tests(rpc threaded)
