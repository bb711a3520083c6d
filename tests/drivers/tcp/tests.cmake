ulnet_add_tests(drivers/tcp threaded ulnet-program)
