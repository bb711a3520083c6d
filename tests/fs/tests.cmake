ulnet_add_tests(fs threaded ulnet-memfs ulnet-tools)
