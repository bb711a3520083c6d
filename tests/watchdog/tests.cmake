ulnet_add_tests(watchdog threaded ulnet::watchdog ulnet-triage)
