// Interprets register values as lock addresses, tickets and NIDs.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <ulnet/nid.hpp>

#include "triage/trace.hpp"

namespace ulnet::triage {

inline bool is_kernel_address(std::uint64_t value) {
  return value >> 56U == 0xff && value < ~std::uint64_t{0xffff};
}

/// Returns a NID if `value` is a plausible tcp or o2ib NID.
std::optional<Nid> decode_nid(std::uint64_t value);

/// Refines `stack_wait` with the `registers` of a CPU that was interrupted in `function`.
std::optional<LockWait> read_x86_wait(const RegisterSet& registers, const Function& function,
                                      std::string_view kernel, std::optional<LockWait> stack_wait);

}  // namespace ulnet::triage
