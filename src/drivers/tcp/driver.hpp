// LNet over TCP, wire-compatible with the kernel's socklnd.
#pragma once

#include <memory>

#include "fabric/driver.hpp"

namespace ulnet::tcp {

std::unique_ptr<fabric::Driver> make_driver();

}  // namespace ulnet::tcp
