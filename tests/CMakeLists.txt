find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(test-support STATIC)
ulnet_add_sources(test-support support)
target_include_directories(test-support PUBLIC . ../src)
target_link_libraries(test-support PUBLIC ulnet::ulnet Boost::headers GTest::gmock_main rapidcheck)
target_precompile_headers(test-support PRIVATE ${common_headers} <gmock/gmock.h>)
target_compile_definitions(test-support PUBLIC ULNET_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
                           ULNET_PROGRAM_DIRECTORY="${PROJECT_BINARY_DIR}")
# The code under test is optimised; optimising the tests too would only slow the build.
add_compile_options(-O0)
target_compile_options(test-support PRIVATE -O0)

# The test programs that run under TSan.
add_custom_target(threaded)

# One program for the tests in `directory`, which mirrors a directory of src/. Further arguments are
# the libraries that it links besides libulnet.
function(ulnet_add_tests directory label)
  string(REPLACE / - name test-${directory})
  add_executable(${name})
  ulnet_add_sources(${name} ${directory})
  target_link_libraries(${name} PRIVATE test-support ${ARGN})
  target_precompile_headers(${name} REUSE_FROM test-support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${label} TIMEOUT 120)
  if(label STREQUAL threaded)
    add_dependencies(threaded ${name})
  endif()
endfunction()

file(GLOB test_lists CONFIGURE_DEPENDS */tests.cmake */*/tests.cmake)
foreach(test_list IN LISTS test_lists)
  include(${test_list})
endforeach()
