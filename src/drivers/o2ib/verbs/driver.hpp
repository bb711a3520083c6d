// LNet over InfiniBand, Omni-Path and RoCE, compatible with the kernel's o2iblnd.
#pragma once

#include <memory>

#include "fabric/driver.hpp"

namespace ulnet::o2ib {

/// Defined only in a build with rdma-core.
std::unique_ptr<fabric::Driver> make_driver();

}  // namespace ulnet::o2ib
