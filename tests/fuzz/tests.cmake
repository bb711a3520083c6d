if(CMAKE_CXX_FLAGS_DEBUG MATCHES -fsanitize=fuzzer)
  add_executable(fuzzer fuzz/main.cpp fuzz/parsers.cpp fuzz/file_system.cpp fuzz/drivers.cpp
                 fuzz/services.cpp
                 simulation/host.cpp simulation/network.cpp simulation/scheduler.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzzer PRIVATE test-support ulnet-cli)
  target_precompile_headers(fuzzer REUSE_FROM test-support)
  # Optimising these with their instrumentation would more than double the time of the build.
  foreach(library IN ITEMS config daemon probe triage program cli)
    target_compile_options(ulnet-${library} PRIVATE -O0)
  endforeach()
endif()
