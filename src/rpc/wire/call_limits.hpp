// The hint on the request of a call; see hints.hpp. PtlRPC itself carries only the number of bulk
// parts, and the timeout of one attempt.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ulnet/time.hpp>

namespace ulnet::rpc {

struct CallLimits {
  /// The size of the caller's `bulk_in` or `bulk_out`.
  std::size_t bulk_bytes = 0;
  /// What remains of CallOptions::timeout.
  std::optional<Duration> timeout{};

  [[nodiscard]] std::uint64_t encode() const {
    const std::int64_t milliseconds =
        timeout ? std::clamp<std::int64_t>(std::chrono::ceil<Milliseconds>(*timeout).count(), 1,
                                           timeout_mask)
                : 0;
    return flag | (std::uint64_t{bulk_bytes} << timeout_bits) |
           static_cast<std::uint64_t>(milliseconds);
  }

  /// Returns nullopt if `header_data` is another hint, or none.
  static std::optional<CallLimits> decode(std::uint64_t header_data) {
    if ((header_data & flag) == 0) return std::nullopt;
    CallLimits limits{.bulk_bytes = (header_data & ~flag) >> timeout_bits};
    if (const std::uint64_t milliseconds = header_data & timeout_mask; milliseconds != 0) {
      limits.timeout = Milliseconds(milliseconds);
    }
    return limits;
  }

 private:
  using Milliseconds = std::chrono::milliseconds;

  static constexpr std::uint64_t flag = std::uint64_t{1} << 63U;
  /// Two years. The 27 bits above them hold `max_bulk_bytes`.
  static constexpr unsigned timeout_bits = 36;
  static constexpr std::uint64_t timeout_mask = (std::uint64_t{1} << timeout_bits) - 1;
};

}  // namespace ulnet::rpc
