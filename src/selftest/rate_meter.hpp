// Computes rates from samples of a node's counters.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ulnet/selftest.hpp>

#include "selftest/messages.hpp"

namespace ulnet::selftest {

class RateMeter {
 public:
  /// The counter deltas between two samples.
  struct Interval {
    [[nodiscard]] Rate get_rate(Role role, const Workload& workload) const {
      if (milliseconds == 0) return {};
      const double rpcs = static_cast<double>(role == Role::client ? sent : served) * 1000 /
                          static_cast<double>(milliseconds);
      const std::size_t bytes = workload.kind == Kind::ping ? 0 : workload.size_bytes;
      return {.rpcs_per_second = rpcs,
              .mib_per_second = rpcs * static_cast<double>(bytes) / (1U << 20U)};
    }

    std::uint64_t milliseconds = 0, sent = 0, served = 0;
  };

  /// The counters wrap at 32 bits, so they must be sampled often and subtracted at that width.
  /// `console_request_count` is the number of console requests to the node since the last sample.
  void add_sample(const StatReply& sample, std::uint32_t console_request_count) {
    if (const auto previous = last_sample_) {
      const std::uint32_t received = sample.rpcs.received - previous->rpcs.received;
      latest = {.milliseconds = sample.tests.running_ms - previous->tests.running_ms,
                .sent = sample.rpcs.sent - previous->rpcs.sent,
                .served = received - std::min(received, console_request_count)};
      total.milliseconds += latest.milliseconds;
      total.sent += latest.sent;
      total.served += latest.served;
    }
    add_error_sample(sample);
  }

  /// Like add_sample(), but updates only the error counts.
  void add_error_sample(const StatReply& sample) {
    if (last_sample_) {
      server_errors_ += sample.rpcs.errors - last_sample_->rpcs.errors;
      server_errors_ += sample.rpcs.dropped - last_sample_->rpcs.dropped;
    }
    last_sample_ = sample;
  }

  [[nodiscard]] std::uint64_t get_error_count(Role role) const {
    if (role == Role::server || !last_sample_) return server_errors_;
    return std::uint64_t{last_sample_->tests.brw_errors} + last_sample_->tests.ping_errors;
  }

  Interval latest;
  Interval total;

 private:
  std::optional<StatReply> last_sample_;
  std::uint64_t server_errors_ = 0;
};

}  // namespace ulnet::selftest
