# The o2ib driver. Its protocol is always built, and its verbs where rdma-core is installed.
find_library(IBVERBS_LIBRARY ibverbs)
find_library(RDMACM_LIBRARY rdmacm)
include(CMakeDependentOption)
cmake_dependent_option(ULNET_RDMA "Build the o2ib driver" ON "IBVERBS_LIBRARY;RDMACM_LIBRARY" OFF)

ulnet_add_sources(ulnet-objects src/drivers/o2ib)
if(ULNET_RDMA)
  ulnet_add_sources(ulnet-objects src/drivers/o2ib/verbs)
  set(rdma_libraries ${RDMACM_LIBRARY} ${IBVERBS_LIBRARY})
  # For every target, because a precompiled header requires the macros that it was built with.
  add_compile_definitions(ULNET_RDMA)
else()
  message(NOTICE "Building without the o2ib driver, which needs libibverbs-dev and librdmacm-dev")
endif()
