ulnet_add_tests(lustre threaded ulnet-cli)
add_dependencies(test-lustre ulnet)
