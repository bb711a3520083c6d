ulnet_add_tests(drivers/o2ib unit)

# A guest is too slow for the sanitizers.
if(ULNET_RDMA AND NOT ULNET_SANITIZED)
  # These tests need an RDMA device, so ctest runs them in a guest, with the Transport* suites.
  add_executable(test-rdma)
  ulnet_add_sources(test-rdma drivers/o2ib/verbs)
  target_link_libraries(test-rdma PRIVATE test-support ${RDMACM_LIBRARY} ${IBVERBS_LIBRARY})
  target_precompile_headers(test-rdma REUSE_FROM test-support)
  add_test(NAME o2ib.in_guest WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND python3 -m tests.drivers.o2ib.in_guest --programs $<TARGET_FILE_DIR:ulnet>
                   "--root=$<TARGET_FILE:test-node>=Transport*/o2ib"
                   "--user=$<TARGET_FILE:test-rdma>=Unprivileged.*"
                   "--root=$<TARGET_FILE:test-rdma>=-Unprivileged.*:KernelPeer.*")
  set_tests_properties(o2ib.in_guest PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 COST 100)
endif()
