#include "lustre/ldlm/connected_target.hpp"

#include <format>

namespace ulnet::lustre {
namespace {

/// A kernel client keeps 100 idle locks for each CPU, on every target.
constexpr LockLimits mdt_lock_limits{.max_idle_count = 8192};
constexpr LockLimits other_lock_limits{.max_idle_count = 2048};

TargetOptions make_target_options(TargetKind kind, const fs::Options& options) {
  if (kind == TargetKind::mgs) {
    // A mistyped address should not make the user wait.
    return {.features = mgs::features, .timeout = options.timeout, .fails_fast_at_first = true};
  }
  const bool is_mdt = kind == TargetKind::mdt;
  return {.features = is_mdt ? mdt::client_features : ost::client_features,
          .timeout = options.timeout,
          .max_in_flight = is_mdt ? options.max_mdt_rpcs_in_flight : options.max_ost_rpcs_in_flight,
          .job_id = "ulnet"};
}

}  // namespace

ConnectedTarget::ConnectedTarget(Worker& worker, const Target& target, const fs::Options& options)
    : client(worker, target, make_target_options(target.kind, options)),
      locks(client, target.kind == TargetKind::mdt ? mdt_lock_limits : other_lock_limits),
      options_(options) {
  client.add_observer(*this);
}

void ConnectedTarget::on_lost(const Error& cause) {
  send_notice(std::format("waiting for {}", cause.message));
}

void ConnectedTarget::on_restored() {
  send_notice(std::format("{} is available again", client.get_name()));
}

void ConnectedTarget::on_evicted() {
  // An MGS forgets its clients whenever it restarts, and they lose nothing.
  if (client.get_kind() == TargetKind::mgs) return;
  ++eviction_count_;
  send_notice(std::format("{} has evicted this client", client.get_name()));
}

void ConnectedTarget::send_notice(std::string_view text) const {
  if (options_.on_notice) options_.on_notice(text);
}

}  // namespace ulnet::lustre
