#pragma once

#include <cstddef>
#include <span>

namespace ulnet::runtime {

/// Returns the slab of buffer_pool() that contains all of `bytes`, or an empty span. Slabs do not
/// overlap, and stay mapped until the process exits. Lock-free.
std::span<std::byte> find_slab(std::span<const std::byte> bytes);

}  // namespace ulnet::runtime
