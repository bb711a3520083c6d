# ulnet, the benchmarks, and their internal libraries.
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(LIBYAML yaml REQUIRED)
find_library(LIBRE2 re2 REQUIRED)

ulnet_add_internal_library(ulnet-status DIRECTORIES src/lustre/status PUBLIC ulnet::fs)
ulnet_add_internal_library(ulnet-memfs DIRECTORIES src/memfs src/memfs/store src/memfs/locks
                           src/lustre/options PUBLIC ulnet::fs)
ulnet_add_internal_library(ulnet-tools DIRECTORIES src/tree src/copy PUBLIC ulnet::fs)
ulnet_add_internal_library(ulnet-config DIRECTORIES src/config
                           PUBLIC nlohmann_json::nlohmann_json PRIVATE ${LIBYAML})
ulnet_add_internal_library(ulnet-daemon DIRECTORIES src/daemon PUBLIC ulnet-config ulnet::watchdog ulnet::fs)
ulnet_add_internal_library(ulnet-probe DIRECTORIES src/probe PUBLIC ulnet-config ulnet-status)
ulnet_add_internal_library(ulnet-triage DIRECTORIES src/triage PUBLIC ulnet-config PRIVATE ${LIBRE2})
ulnet_add_internal_library(ulnet-program DIRECTORIES src/cli/program PRIVATE CLI11::CLI11)
ulnet_add_internal_library(ulnet-cli DIRECTORIES src/cli/callers src/cli/reports src/cli/commands
                           src/cli/files
                           PUBLIC ulnet-program ulnet-daemon ulnet-probe ulnet-triage ulnet-memfs
                           ulnet-tools)

# The known bugs are built into triage as a string.
file(READ src/triage/known_bugs.ini known_bugs)
file(CONFIGURE OUTPUT generated/known_bugs.inc CONTENT [[R"ini(@known_bugs@)ini"]] @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/triage/known_bugs.ini)
target_include_directories(ulnet-triage PRIVATE ${PROJECT_BINARY_DIR}/generated)

ulnet_add_program(ulnet src/cli/main.cpp)
ulnet_use_internal_headers(ulnet)
target_link_libraries(ulnet PRIVATE ulnet-cli)

ulnet_add_program(ulnet-bench bench/main.cpp)
ulnet_add_sources(ulnet-bench bench)
ulnet_use_internal_headers(ulnet-bench)
target_link_libraries(ulnet-bench PRIVATE ulnet-program ulnet::watchdog nlohmann_json::nlohmann_json)

# Hosts in network namespaces, for a benchmark and for the tests.
ulnet_add_internal_library(ulnet-testbed DIRECTORIES bench/routing PUBLIC ulnet-program)
target_include_directories(ulnet-testbed PUBLIC bench)
add_dependencies(ulnet-testbed ulnet)
add_executable(ulnet-bench-routing bench/routing/main.cpp)
ulnet_use_internal_headers(ulnet-bench-routing)
target_link_libraries(ulnet-bench-routing PRIVATE ulnet-testbed)

add_custom_target(programs DEPENDS ulnet ulnet-bench)

# A client that keeps its caches, for the interop tests.
add_executable(caching-reader EXCLUDE_FROM_ALL tests/interop/caching_reader.cpp)
target_link_libraries(caching-reader PRIVATE ulnet::fs)
add_custom_target(interop-programs DEPENDS ulnet caching-reader)
