#include "fabric/tx_message.hpp"

#include <utility>

#include "fabric/errors.hpp"
#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

constexpr std::uint8_t max_resend_count = 8;
constexpr Duration max_owner_age = std::chrono::milliseconds(100);

/// A remote error, a protocol error, shutdown and cancellation would recur on any path.
bool is_path_failure(const Error& error) {
  return error.code != Errc::remote && error.code != Errc::protocol &&
         error.code != Errc::stopped && error.code != Errc::cancelled;
}

}  // namespace

bool TxMessage::select_path() {
  if (header.destination.pid != lustre_pid && select_client_path()) [[unlikely]] {
    return true;
  }
  const SelectedPath* const selected_path = context.selector.select_path(query);
  if (selected_path == nullptr) return false;
  if (selected_path->path_key.interface != loopback_interface || !select_owner_path()) {
    assign_path(*selected_path);
  }
  return true;
}

/// Selects the path to a client on a local net. The selector is not involved, because a client is
/// reachable only at one NID, over the connections that it has opened, and cannot be probed.
bool TxMessage::select_client_path() {
  query.exact = query.is_client = true;
  query.discover = false;
  const Pid pid = header.destination.pid;
  if (pid == context.fabric.get_config().sharing.pid &&
      context.fabric.is_local_nid(query.destination)) {
    return false;
  }
  for (const auto& local_ni : context.local_nis) {
    if (local_ni->is_up() && can_send_from(*local_ni)) {
      assign_direct_path(*local_ni, pid);
      return true;
    }
  }
  return false;
}

/// On a client, PID 12345 at a local NID is the owner of that NID, if there is one.
bool TxMessage::select_owner_path() {
  if (context.fabric.get_config().sharing.pid == lustre_pid ||
      header.destination.pid != lustre_pid) {
    return false;
  }
  for (const auto& local_ni : context.local_nis) {
    if (local_ni->nid == query.destination && local_ni->driver.supports_pids() &&
        local_ni->find_owner(max_owner_age) != NidOwner::none) {
      assign_direct_path(*local_ni, lustre_pid);
      return true;
    }
  }
  return false;
}

bool TxMessage::can_send_from(const LocalNi& local_ni) const {
  return local_ni.nid.is_neighbour_of(query.destination) && local_ni.driver.supports_pids() &&
         (query.source.is_any() || query.source == local_ni.nid);
}

void TxMessage::assign_direct_path(const LocalNi& local_ni, Pid pid) {
  assign_path(
      {.path_key = {.interface = local_ni.interface, .next_hop = query.destination, .pid = pid},
       .worker = context.fabric.get_worker_index(query.destination),
       .source = local_ni.nid,
       .destination = query.destination});
}

bool TxMessage::select_alternate_path(const Error& failure) {
  const bool is_same_host = path_key_.next_hop == context.local_nis[path_key_.interface]->nid;
  if (!is_path_failure(failure) || resend_count_ == max_resend_count || context.is_stopped() ||
      path_key_.pid != lustre_pid || is_same_host) {
    return false;
  }
  const SelectedPath* const selected_path = context.selector.select_path(query);
  if (selected_path == nullptr || selected_path->path_key == path_key_ ||
      (selected_path->path_health != nullptr && !selected_path->can_fail_over)) {
    return false;
  }
  ++resend_count_;
  context.local_nis[path_key_.interface]->counters.resent.add();
  assign_path(*selected_path);
  return true;
}

void TxMessage::assign_path(const SelectedPath& selected_path) {
  release_load();
  path_key_ = selected_path.path_key;
  path_worker_ = selected_path.worker;
  path_health_ = selected_path.path_health;
  can_fail_over_ = selected_path.can_fail_over;
  routed_ = selected_path.destination != selected_path.path_key.next_hop &&
            selected_path.path_key.interface != loopback_interface;
  header.destination.nid = selected_path.destination;
  const Pid local_pid = context.local_nis[path_key_.interface]->pid;
  if (!forwarded) header.source = {selected_path.source, local_pid};
  if (path_health_ != nullptr) path_health_->load += get_weight();
}

void TxMessage::release_load() {
  if (path_health_ != nullptr) std::exchange(path_health_, nullptr)->load -= get_weight();
}

/// A GET counts its requested length, because the reply uses the same path.
std::size_t TxMessage::get_weight() const { return 1024U + header.payload_bytes + header.length; }

void TxMessage::send() {
  if (path_worker_ == context.index) {
    submit_to_path();
  } else {
    job_.set_delegate(runtime::Delegate::bind<&TxMessage::submit_to_path>(this));
    context.fabric.get_context(path_worker_).loop.send(job_);
  }
}

void TxMessage::submit_to_path() {
  const WorkerContext& path_owner = context.fabric.get_context(path_worker_);
  if (path_key_.pid != lustre_pid && !path_owner.is_stopped()) [[unlikely]] {
    submit_to_client(path_owner);
    return;
  }
  LocalNi& local_ni = *path_owner.local_nis[path_key_.interface];
  Path& path = local_ni.get_path(path_key_.next_hop);
  // The sender may have selected this path before it received the failure notification.
  const PathHealth* const path_health =
      can_fail_over_ && !path.has_received() ? path_owner.health.find(path_key_) : nullptr;
  if (path_owner.is_stopped()) {
    path.defer_failure(*this, make_stopped_error());
  } else if (!local_ni.is_up()) {
    path.defer_failure(*this, local_ni.make_down_error());
  } else if (path_health != nullptr && path_health->state == State::down) {
    path.defer_failure(*this, {.code = Errc::connection_lost, .message = path_health->reason});
  } else {
    path.send(*this);
  }
}

/// Only the path's worker knows on which interface the client is connected. `path_key_` keeps its
/// value, because the sending worker may be reading it.
void TxMessage::submit_to_client(const WorkerContext& path_owner) {
  const ProcessId client(path_key_.next_hop, path_key_.pid);
  for (const auto& local_ni : path_owner.local_nis) {
    if (can_send_from(*local_ni) && local_ni->is_connected(client)) {
      if (!forwarded) header.source.nid = local_ni->nid;
      local_ni->get_path(client).send(*this);
      return;
    }
  }
  // Remote senders choose the PIDs that a router sees, so no path is created for this PID.
  Path& path = path_owner.local_nis[path_key_.interface]->get_path(client.nid);
  path.defer_failure(*this, make_disconnected_client_error(client.pid));
}

void TxMessage::finalize(const Error* error) {
  if (path_worker_ == context.index) {
    on_result(error);
    return;
  }
  if (error != nullptr) error_ = std::make_unique<Error>(*error);

  job_.set_delegate(runtime::Delegate::bind<&TxMessage::deliver_result>(this));
  context.loop.send(job_);
}

void TxMessage::deliver_result() {
  const std::unique_ptr<Error> error = std::move(error_);
  on_result(error.get());
}

}  // namespace ulnet::fabric
