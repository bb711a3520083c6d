ulnet_add_tests(node threaded)
