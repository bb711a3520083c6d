# The public headers and the examples.
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/ulnet/*.hpp)
add_test(NAME Api.EachHeaderCompilesAlone
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++23 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include
                 -x c++ ${public_headers})
set_tests_properties(Api.EachHeaderCompilesAlone PROPERTIES COST 50)
# The result is the same in every build, so those with sanitizers skip it.
if(ULNET_SANITIZED)
  set_tests_properties(Api.EachHeaderCompilesAlone PROPERTIES DISABLED ON)
endif()

# The example `name` must exit with 0 and print exactly `output`.
function(ulnet_add_example_test name output)
  add_test(NAME Examples.${name}
           COMMAND sh -c [[printed=$("$0") && echo "$printed" && test "$printed" = "$1"]]
                   $<TARGET_FILE:example-${name}> ${output})
  set_tests_properties(Examples.${name} PROPERTIES TIMEOUT 120)
endfunction()
ulnet_add_example_test(hello "127.0.10.2@tcp says: hello, Lustre\n13 bytes acknowledged")
ulnet_add_example_test(blocks "64 MiB written, read back and verified")
ulnet_add_example_test(block_service
                   "blocks: 1\nblock 7: 5242880 bytes, verified\nblock 8: there is no such block")
