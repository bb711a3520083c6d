#include "rpc/server/export_table.hpp"

#include <cassert>
#include <random>

namespace ulnet::rpc {
namespace {

/// A handle authenticates its client, so it must be unpredictable.
std::uint64_t generate_handle(std::size_t worker_index) {
  thread_local std::random_device random_device;
  std::uniform_int_distribution<std::uint64_t> distribution(1, ~std::uint64_t{0} / max_workers);
  return (distribution(random_device) * max_workers) + worker_index;
}

}  // namespace

Export* ExportTable::find_by_name(const Caller& caller) const {
  const auto entry = exports_by_name_.find({caller.target, caller.uuid});
  return entry != exports_by_name_.end() ? entry->second : nullptr;
}

Export& ExportTable::add(Caller caller, std::uint64_t cookie) {
  assert(worker_.is_current());
  assert(find_by_name(caller) == nullptr);
  std::uint64_t handle = 0;
  while (handle == 0 || exports_.contains(handle)) handle = generate_handle(worker_.index());
  Timer eviction_timer(worker_, [this, handle] { on_eviction_timer(handle); });
  eviction_timer.start(eviction_timeout_);

  Export& client = *(exports_[handle] = new Export(std::move(caller), std::move(eviction_timer),
                                                   worker_, transfer_progress_));
  client.handle = handle;
  client.cookie = cookie;
  exports_by_name_[{client.caller.target, client.caller.uuid}] = &client;
  ++total_count_;
  return client;
}

void ExportTable::remove(Export& client, RemovalCause cause) {
  assert(worker_.is_current());
  client.eviction_timer.cancel();
  while (!client.reply_cache.empty()) client.reply_cache.begin()->abandon();
  if (client.host_state != nullptr) host_->on_export_removed(client, cause);
  --total_count_;
  exports_by_name_.erase({client.caller.target, client.caller.uuid});
  const std::uint64_t handle = client.handle;  // A copy, because erase() may destroy `client`.
  exports_.erase(handle);
}

void ExportTable::clear() {
  for (const auto& [handle, client] : std::exchange(exports_, {})) {
    remove(*client, RemovalCause::local);
  }
}

void ExportTable::on_eviction_timer(std::uint64_t handle) {
  boost::intrusive_ptr<Export> client = exports_.at(handle);
  const Duration remaining = client->last_request_time + eviction_timeout_ - worker_.now();
  if (remaining > Duration{}) {
    client->eviction_timer.start(remaining);
    return;
  }
  remove(*client, RemovalCause::silence);
  // Defer the destruction: the export owns the timer whose callback is running.
  worker_.post([client = std::move(client)] {});
}

}  // namespace ulnet::rpc
