# These run the real program. Each file is one test, in a private network that it makes. COST starts
# long tests first, so that none runs alone at the end.
add_library(stall-workers MODULE ${CMAKE_CURRENT_LIST_DIR}/stall_workers.cpp)
# It is also preloaded into programs that have no sanitizer runtime.
target_compile_options(stall-workers PRIVATE -fno-sanitize=all)
target_link_options(stall-workers PRIVATE -fno-sanitize=all)
set_target_properties(stall-workers PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(GLOB scripts CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_*.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_test(NAME cli.${name} COMMAND python3 -B -m tests.cli.${name} $<TARGET_FILE:ulnet>
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(cli.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 COST 10)
endforeach()
