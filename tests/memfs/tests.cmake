ulnet_add_tests(memfs threaded ulnet-memfs)
