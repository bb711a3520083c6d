// RAII handles for the objects of libibverbs and librdmacm.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <format>
#include <memory>
#include <string_view>
#include <ulnet/error.hpp>

#include "runtime/descriptor.hpp"

namespace ulnet::o2ib {

template <auto destroy>
struct Destroy {
  void operator()(auto* object) const { destroy(object); }
};

template <class T, auto destroy>
using Handle = std::unique_ptr<T, Destroy<destroy>>;

using CmId = Handle<rdma_cm_id, rdma_destroy_id>;

/// ibv_dealloc_mw() is static inline, so using it directly would give Window a different type in
/// each translation unit.
inline void destroy_window(ibv_mw* window) { ibv_dealloc_mw(window); }
using Window = Handle<ibv_mw, destroy_window>;

inline void set_nonblocking(int descriptor) { fcntl(descriptor, F_SETFL, O_NONBLOCK); }

/// Builds the error for a failed call: `return fail(make_rdma_error("query the RDMA port"))`.
inline Error make_rdma_error(std::string_view operation, int error_number = errno) {
  return {
      .code = Errc::system,
      .message = std::format("cannot {}: {}", operation, runtime::describe_errno(error_number))};
}

}  // namespace ulnet::o2ib
