ulnet_add_tests(routing threaded ulnet-testbed)
target_sources(test-routing PRIVATE routing/main.cpp)
