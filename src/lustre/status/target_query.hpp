// Queries all targets of a file system concurrently, without modifying anything.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <ulnet/fs/address.hpp>
#include <utility>
#include <vector>

#include "lustre/status/target_session.hpp"
#include "lustre/wire/capacity.hpp"

namespace ulnet::lustre {

enum class QueryType : std::uint8_t { none, status, usage };

enum class Health : std::uint8_t {
  up,
  unknown,
  /// Deactivated by an administrator, and therefore not queried.
  inactive,
  /// Running, but accepts no new client until start-up or recovery ends.
  recovering,
  /// Running, but replies with an error.
  refusing,
  down,
};

constexpr std::string_view get_health_name(Health health) {
  constexpr std::array<std::string_view, 6> names{"active",     "unknown",  "inactive",
                                                  "recovering", "refusing", "down"};
  return names.at(std::to_underlying(health));
}

struct TargetReport {
  Target target;
  Health health = Health::unknown;
  /// The NID that accepted the connection, or the wildcard NID.
  Nid served_by{};
  std::optional<Error> error{};
  std::optional<Statfs> usage{};

  [[nodiscard]] bool has_failed() const { return error.has_value(); }
};

/// Returns reports for the MGS, and then the MDTs and OSTs by index. Must run on `worker`. Fails
/// only if the MGS cannot be read. Disconnects from all targets before it returns, even if it is
/// stopped.
Task<Result<std::vector<TargetReport>>> query_targets(Worker& worker, fs::Address address,
                                                      QueryType query_type, Deadline deadline);

struct LargeRequestResult {
  std::size_t request_bytes = 0;
  bool is_delivered = false;
};

/// Sends the largest request that the target of `report` accepts, to `report.served_by`. Must run
/// on `worker`. Fails if the result is inconclusive, because connecting fails too.
Task<Result<LargeRequestResult>> send_large_request(Worker& worker, const TargetReport& report,
                                                    Deadline deadline);

/// The summary line of `lfs df`.
Capacity get_total_capacity(std::span<const TargetReport> reports);

}  // namespace ulnet::lustre
