// The loopback driver. Delivers a node's messages to itself on the sending worker, with one copy.
#pragma once

#include <memory>

#include "fabric/driver.hpp"

namespace ulnet::loopback {

std::unique_ptr<fabric::Driver> make_driver();

}  // namespace ulnet::loopback
