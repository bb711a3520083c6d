cmake_minimum_required(VERSION 4.4)
project(ulnet VERSION 0.2.0 DESCRIPTION "Lustre in user space" LANGUAGES CXX)

# Clang is for clang-tidy, the sanitizers and libFuzzer, with the standard library of GCC 16.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "ulnet requires GCC 16 or later, but ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer compiler.")
endif()

option(ULNET_PROGRAMS "Build ulnet, ulnet-bench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(ULNET_TESTS "Build the tests" OFF)
option(ULNET_UNITY_BUILD "Compile each directory as one translation unit" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES -fsanitize)
  set(ULNET_SANITIZED ON)
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wno-missing-field-initializers)
# Programs too get -fPIC, so that all targets can share one precompiled header.
add_compile_options(-fPIC -fno-semantic-interposition)

find_package(Threads REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
include(cmake/targets.cmake)

add_library(ulnet-objects OBJECT)
ulnet_add_sources(ulnet-objects src/base src/wire src/runtime src/portals src/fabric
                  src/drivers/loopback src/drivers/tcp src/node src/selftest src/rpc/wire
                  src/rpc/client src/rpc/server)
target_include_directories(ulnet-objects PRIVATE src include)
target_link_libraries(ulnet-objects PRIVATE Boost::headers)
set(common_headers <algorithm> <chrono> <condition_variable> <coroutine> <deque> <expected>
                   <filesystem> <format> <fstream> <functional> <future> <list> <map> <memory>
                   <mutex> <optional> <print> <random> <ranges> <set> <span> <stop_token> <string>
                   <thread> <vector> <boost/container/small_vector.hpp> <boost/intrusive/list.hpp>
                   <boost/intrusive/set.hpp> <boost/unordered/unordered_flat_map.hpp>
                   ${PROJECT_SOURCE_DIR}/src/base/format_instantiation.hpp)
target_precompile_headers(ulnet-objects PRIVATE ${common_headers})
include(cmake/rdma.cmake)
ulnet_add_public_library(ulnet ulnet-objects STATIC ulnet SHARED ulnet-shared LINK ${rdma_libraries})

# A separate library, so that only programs that use it link to libdw.
find_library(LIBDW dw)
if(LIBDW OR ULNET_PROGRAMS OR ULNET_TESTS)
  find_library(LIBDW dw REQUIRED)
  add_library(ulnet-watchdog-objects OBJECT)
  ulnet_add_sources(ulnet-watchdog-objects src/watchdog)
  # The shared library must not bind to the C++20 copy in libstdc++.
  target_sources(ulnet-watchdog-objects PRIVATE src/base/format_instantiation.cpp)
  ulnet_use_internal_headers(ulnet-watchdog-objects)
  ulnet_add_public_library(ulnet-watchdog ulnet-watchdog-objects STATIC watchdog
                           SHARED watchdog-shared LINK ${LIBDW})
  target_link_libraries(ulnet-watchdog-static PUBLIC ulnet::ulnet)
  target_link_libraries(ulnet-watchdog-shared PUBLIC ulnet::ulnet-shared)
endif()

# The file system client. A separate library, because its checksums need ISA-L.
find_library(LIBISAL isal)
if(LIBISAL OR ULNET_PROGRAMS OR ULNET_TESTS)
  find_library(LIBISAL isal REQUIRED)
  add_library(ulnet-fs-objects OBJECT)
  ulnet_add_sources(ulnet-fs-objects src/lustre/wire src/lustre/target src/lustre/ldlm
                    src/lustre/mgc src/lustre/mdc src/lustre/osc src/lustre/lmv src/lustre/lov
                    src/fs/metadata src/fs/data src/fs)
  target_sources(ulnet-fs-objects PRIVATE src/base/format_instantiation.cpp)
  ulnet_use_internal_headers(ulnet-fs-objects)
  # GCC does not see that a small_vector with more elements than its inline storage has moved them.
  target_compile_options(ulnet-fs-objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>)
  ulnet_add_public_library(ulnet-fs ulnet-fs-objects STATIC fs SHARED fs-shared LINK ${LIBISAL})
  target_link_libraries(ulnet-fs-static PUBLIC ulnet::ulnet)
  target_link_libraries(ulnet-fs-shared PUBLIC ulnet::ulnet-shared)
endif()

if(ULNET_PROGRAMS OR ULNET_TESTS)
  include(cmake/programs.cmake)
  add_subdirectory(examples)
endif()

if(ULNET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
