#include "lustre/ldlm/target_set.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <ranges>
#include <utility>

namespace ulnet::lustre {
namespace {

constexpr Duration deactivation_timeout = std::chrono::seconds(2);

std::unexpected<Error> fail_as_deactivated(const Target& target) {
  return fs::fail_with_errno(
      EIO, std::format("{} has been deactivated by an administrator", target.get_name()));
}

Task<> disconnect_or_clear(ConnectedTarget& target, bool& are_all_disconnected) {
  if (!co_await target.locks.disconnect_if_idle()) are_all_disconnected = false;
}

}  // namespace

struct TargetSet::Entry {
  Target target;
  /// Null until the first use.
  std::unique_ptr<ConnectedTarget> connection{};
  bool is_deactivating = false;
};

TargetSet::TargetSet(Worker& worker, const fs::Options& options, Refresher refresh_configuration)
    : worker_(worker),
      options_(options),
      refresh_configuration_(std::move(refresh_configuration)) {}

TargetSet::~TargetSet() = default;

TargetSet::Entry* TargetSet::find_entry(TargetKind kind, std::uint32_t index) const {
  const auto entry = entries_.find({kind, index});
  return entry != entries_.end() ? entry->second.get() : nullptr;
}

ConnectedTarget* TargetSet::find(TargetKind kind, std::uint32_t index) const {
  const Entry* const entry = find_entry(kind, index);
  if (entry == nullptr || !entry->target.active || !entry->connection) return nullptr;
  return entry->connection->has_connected() ? entry->connection.get() : nullptr;
}

bool TargetSet::is_down(TargetKind kind, std::uint32_t index) const {
  const Entry* const entry = find_entry(kind, index);
  if (entry == nullptr) return false;
  return !entry->target.active || (entry->connection && entry->connection->client.is_down());
}

Task<Result<ConnectedTarget*>> TargetSet::connect(TargetKind kind, std::uint32_t index,
                                                  std::stop_token stop) {
  if (ConnectedTarget* const target = find(kind, index)) co_return target;
  if (find_entry(kind, index) == nullptr) {
    auto refreshed = co_await refresh_configuration_(stop);
    if (!refreshed) co_return fail(std::move(refreshed.error()));
  }
  if (is_closed_) co_return fail(Errc::stopped, "the file system is disconnected");
  Entry* const entry = find_entry(kind, index);
  if (entry == nullptr) {
    co_return fs::fail_with_errno(EIO, std::format("{}{:04x} is not in the MGS's configuration log",
                                                   get_kind_name(kind), index));
  }
  if (!entry->target.active) co_return fail_as_deactivated(entry->target);
  if (!entry->connection) {
    entry->connection = std::make_unique<ConnectedTarget>(worker_, entry->target, options_);
    if (is_suspended_) entry->connection->client.suspend();
  }
  auto connected = co_await entry->connection->client.connect(std::move(stop));
  if (!connected) co_return fail(std::move(connected.error()));
  co_return entry->connection.get();
}

std::vector<std::uint32_t> TargetSet::list_indexes(TargetKind kind) const {
  std::vector<std::uint32_t> indexes;
  for (const auto& entry : entries_ | std::views::values) {
    if (entry->target.kind == kind && entry->target.active) indexes.push_back(entry->target.index);
  }
  std::ranges::sort(indexes);
  return indexes;
}

std::vector<ConnectedTarget*> TargetSet::list_connections() const {
  std::vector<ConnectedTarget*> connections;
  for (const auto& entry : entries_ | std::views::values) {
    if (entry->connection) connections.push_back(entry->connection.get());
  }
  return connections;
}

void TargetSet::configure(std::span<const Target> targets) {
  if (is_closed_) return;
  for (const Target& target : targets) {
    std::unique_ptr<Entry>& entry = entries_[{target.kind, target.index}];
    if (!entry) entry = std::make_unique<Entry>(target);
    if (entry->connection && list_nids(target) != list_nids(entry->target)) {
      entry->connection->client.set_nids(list_nids(target));
    }
    set_active(*entry, target.active);
    entry->target = target;
  }
  const auto get_key = [](const Target& target) { return std::pair(target.kind, target.index); };
  for (const auto& [key, entry] : entries_) {
    if (!std::ranges::binary_search(targets, key, {}, get_key)) set_active(*entry, false);
  }
}

void TargetSet::set_active(Entry& entry, bool is_active) {
  const bool was_active = std::exchange(entry.target.active, is_active);
  if (was_active == is_active || !entry.connection || entry.is_deactivating) return;
  if (is_active) {
    entry.connection->client.reopen();
  } else {
    tasks_.spawn(deactivate(entry));
  }
}

Task<> TargetSet::deactivate(Entry& entry) {
  // The owners of the locks must not run inside configure(), which is iterating.
  entry.is_deactivating = true;
  co_await resume_on(worker_);
  entry.connection->client.set_close_error(fail_as_deactivated(entry.target).error());
  co_await entry.connection->locks.close(deactivation_timeout);
  entry.is_deactivating = false;
  if (entry.target.active && !is_closed_) entry.connection->client.reopen();
}

void TargetSet::notify_instance(TargetKind kind, std::uint32_t index, std::uint32_t instance) {
  const Entry* const entry = find_entry(kind, index);
  if (entry == nullptr || !entry->connection) return;
  TargetClient& client = entry->connection->client;
  const std::uint32_t known_instance = client.get_features().instance;
  if (client.is_down() || (known_instance != 0 && known_instance != instance)) {
    client.reconnect_now();
  }
}

void TargetSet::set_suspended(bool is_suspended) {
  is_suspended_ = is_suspended;
  for (ConnectedTarget* const target : list_connections()) target->set_suspended(is_suspended);
}

Task<bool> TargetSet::disconnect_if_idle() {
  bool are_all_disconnected = true;
  std::vector<Task<>> tasks;
  for (ConnectedTarget* const target : list_connections()) {
    tasks.push_back(disconnect_or_clear(*target, are_all_disconnected));
  }
  co_await when_all(std::move(tasks));
  co_return are_all_disconnected;
}

Task<> TargetSet::close(Duration timeout) {
  is_closed_ = true;
  std::vector<Task<>> tasks;
  for (ConnectedTarget* const target : list_connections()) {
    tasks.push_back(target->locks.close(timeout));
  }
  co_await when_all(std::move(tasks));
  co_await tasks_.join();
}

fs::Statistics TargetSet::get_statistics() const {
  fs::Statistics statistics;
  for (const ConnectedTarget* const target : list_connections()) {
    const bool is_mdt = target->client.get_kind() == TargetKind::mdt;
    (is_mdt ? statistics.mdt_rpc_count : statistics.ost_rpc_count) +=
        target->client.get_rpc_count();
    statistics.eviction_count += target->get_eviction_count();
    statistics.lock_count += target->locks.get_lock_count();
  }
  return statistics;
}

}  // namespace ulnet::lustre
