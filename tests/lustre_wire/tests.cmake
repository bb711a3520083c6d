ulnet_add_tests(lustre_wire unit ulnet::fs)
