#include "fabric/ping_publisher.hpp"

#include <ranges>
#include <ulnet/pending.hpp>

#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

/// Each failure marks a path down, so the next attempt uses another path if there is one.
constexpr unsigned max_attempts = 3;

}  // namespace

Remote make_ping_remote(const ProcessId& peer, const Nid& source) {
  return {.peer = peer,
          .portal = wire::ping_portal,
          .match_bits = wire::ping_match_bits,
          .source = source,
          .allow_duplicates = true};
}

PingPublisher::PingPublisher(WorkerContext& context)
    : routing(context.tunables.routing), context_(context) {}

void PingPublisher::publish_change() {
  ++sequence_;
  expose_ping_buffer();
  push_to_peers();
}

void PingPublisher::expose_ping_buffer() {
  if (context_.is_stopped()) return;
  PeerInfo self{.primary = Nid::loopback(), .routing = routing, .sequence = sequence_};
  self.multi_rail = !context_.fabric.get_config().is_client;
  for (const auto& local_ni : context_.local_nis | std::views::drop(loopback_interface + 1)) {
    if (local_ni->condition.removed || local_ni->condition.draining) continue;
    if (self.interfaces.empty()) self.primary = local_ni->nid;
    const bool is_silent = context_.silent_net_detector.is_silent(local_ni->interface);
    self.interfaces.push_back({.nid = local_ni->nid, .up = local_ni->is_up() && !is_silent});
  }
  // A kernel that knew a client's NID from its owner deletes that peer, with the messages queued on
  // it, if the flag is cleared. With the flag, it would merge the NIDs of a client that has
  // several.
  self.discovery = context_.tunables.discovery && (self.multi_rail || self.interfaces.size() == 1);
  has_multiple_rails_ = self.discovery && self.interfaces.size() > 1;
  ping_buffer_ = std::make_shared<const std::vector<std::byte>>(wire::encode_ping_buffer(self));

  const Exposure exposure{.portal = wire::ping_portal,
                          .match_bits = wire::ping_match_bits,
                          .allow = Access::get,
                          .truncate = true};
  const RouterUsers::PingBufferVersion version{
      .sequence = sequence_, .size_bytes = ping_buffer_->size(), .routing = routing};
  const auto on_ping = [this, version, retained_buffer = ping_buffer_](const Event& event) {
    context_.router_users.on_ping(event, version);
  };
  portals::MatchEntry* const old_entry =
      std::exchange(ping_entry_, *context_.expose(*ping_buffer_, exposure, on_ping));
  if (old_entry != nullptr) context_.regions.retire(*old_entry);
  context_.regions.release(*ping_entry_);
}

Task<Result<Transferred>> PingPublisher::push(ProcessId peer, Nid source, Instant deadline,
                                              std::stop_token stop) {
  const PutOptions options{.ack = true, .timeout = deadline - context_.loop.now(), .stop = &stop};
  const auto ping_buffer = ping_buffer_;
  co_return co_await pending<Transferred>([&](Completion<Transferred> on_complete) {
    context_.initiator.put(make_ping_remote(peer, source), *ping_buffer, options,
                           std::move(on_complete));
  });
}

PingPublisher::Recipient PingPublisher::get_recipient(const Path& path) const {
  if (path.peer_pid == lustre_pid && context_.topology.is_multi_rail(path.peer)) {
    return {.peer = context_.peers.get_nids(path.peer).front(), .is_neighbour = true};
  }
  // A peer that has not merged the local NIDs applies a push only to its source NID.
  return {.peer = path.peer, .pid = path.peer_pid, .source = path.local_nid, .is_neighbour = true};
}

void PingPublisher::remember_neighbours(const LocalNi& local_ni) {
  if (local_ni.condition.removed || context_.fabric.get_config().is_client) {
    disconnected_neighbours_.erase(local_ni.interface);
    return;
  }
  for (const Path* const path : local_ni.list_paths()) {
    if (!path->has_received() || path->peer_pid != lustre_pid) continue;
    disconnected_neighbours_[local_ni.interface].push_back(
        {.peer = path->peer, .source = local_ni.nid});
  }
}

void PingPublisher::push_to_peers() {
  if (context_.fabric.get_config().is_client) return;
  std::vector<Recipient> recipients;
  for (const auto& local_ni : context_.local_nis | std::views::drop(loopback_interface + 1)) {
    if (!local_ni->is_up()) continue;
    if (const auto entry = disconnected_neighbours_.extract(local_ni->interface)) {
      recipients.append_range(entry.mapped());
    }
    for (const Path* const path : local_ni->list_paths()) {
      if (path->has_received()) recipients.push_back(get_recipient(*path));
    }
  }
  for (const auto& peer : context_.peers.list_peers()) {
    const Nid& primary = peer->info.primary;
    if (peer->info.multi_rail && context_.fabric.get_worker_index(primary) == context_.index &&
        context_.topology.get_paths_to_node(primary).empty()) {
      recipients.push_back({.peer = primary});
    }
  }
  for (const Recipient& recipient : recipients) {
    if (pending_recipients_.insert(recipient).second) {
      detail::start(push_until_current(recipient), [] {});
    }
  }
}

/// Sends one push at a time, so that an older ping buffer cannot overtake a newer one.
Task<> PingPublisher::push_until_current(Recipient recipient) {
  pending_neighbour_count_ += recipient.is_neighbour ? 1 : 0;
  const std::stop_token no_stop;
  for (unsigned failure_count = 0; failure_count < max_attempts && !context_.is_stopped();) {
    ProcessId destination(recipient.peer, recipient.pid);
    Nid source = recipient.source;
    if (source.is_any()) {
      const SelectedPath* const path =
          context_.selector.select_path({.destination = recipient.peer});
      if (path == nullptr || (failure_count > 0 && !path->can_fail_over)) break;
      destination.nid = path->destination;
      source = path->source;
    } else if (failure_count > 0) {
      break;
    }
    const std::uint32_t pushed_sequence = sequence_;
    const Instant deadline = context_.loop.now() + context_.fabric.get_config().check_timeout;
    if (!co_await push(destination, source, deadline, no_stop)) {
      ++failure_count;
    } else if (pushed_sequence == sequence_) {
      break;
    }
  }
  pending_recipients_.erase(recipient);
  pending_neighbour_count_ -= recipient.is_neighbour ? 1 : 0;
}

}  // namespace ulnet::fabric
