#include "fabric/discovery.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <ulnet/format.hpp>
#include <ulnet/pending.hpp>
#include <utility>

#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

constexpr std::size_t max_discovery_attempts = 16384;

/// Returns true if `reported` lists one of the NIDs that `existing` lists.
bool shares_listed_nid(const Peer& existing, const Peer& reported) {
  return std::ranges::any_of(existing.info.interfaces, [&](const PeerInfo::Interface& interface) {
    return std::ranges::contains(reported.nids, interface.nid);
  });
}

/// Marks the NIDs of `existing` that `reported` does not list as withdrawn in `record`.
void add_withdrawn_nids(const Peer& existing, const Peer& reported, Peer& record) {
  // Without a higher sequence number, the peer has restarted or is another node.
  const bool is_change = record.configured || reported.info.sequence > existing.info.sequence;
  for (const Nid& nid : existing.nids) {
    if (std::ranges::contains(reported.nids, nid) || !(is_change || existing.has_withdrawn(nid))) {
      continue;
    }
    if (!record.configured) {
      if (record.nids.size() == max_node_nids) return;
      record.nids.push_back(nid);
    }
    record.withdrawn_nids.push_back(nid);
  }
}

}  // namespace

Discovery::Discovery(Fabric& fabric, runtime::Loop& loop, runtime::Log& log, const PeerTable& peers,
                     const Tunables& tunables, Initiator& initiator, PingPublisher& ping_publisher,
                     Selector& selector, RouterUsers& router_users)
    : fabric_(fabric),
      loop_(loop),
      log_(log),
      peers_(peers),
      tunables_(tunables),
      initiator_(initiator),
      ping_publisher_(ping_publisher),
      selector_(selector),
      router_users_(router_users) {}

void Discovery::on_push(const Event& event, std::span<const std::byte> bytes) {
  auto peer_info = wire::decode_ping_buffer(bytes);
  if (!peer_info) {
    log_.warning(
        std::format("{}: ignored an invalid push: {}", event.source, peer_info.error().message));
  } else if (peer_info->multi_rail && !fabric_.is_local_nid(event.source)) {
    if (peer_info->discovery) router_users_.on_push(event);
    detail::start(record_push(event.source, std::move(*peer_info)), [] {});
  }
}

Task<> Discovery::record_push(Nid peer, PeerInfo peer_info) {
  const auto is_known_as_multi_rail = [&] {
    const Peer* const existing = peers_.find(peer);
    return existing != nullptr && existing->info.multi_rail;
  };
  // The peer is new, or has just enabled discovery.
  const bool should_push = !is_known_as_multi_rail() && accepts_pushes(peer_info);
  co_await publish_peer(peer, std::move(peer_info));
  // If the table is full, the peer is new at every push, and two nodes would push to each other
  // forever.
  if (!should_push || !is_known_as_multi_rail()) co_return;
  const std::stop_token no_stop;
  const Nid any_source;
  // If the push fails, the peer discovers this node by its own ping.
  std::ignore =
      co_await ping_publisher_.push(peer, any_source, loop_.now() + tunables_.timeout, no_stop);
}

bool Discovery::accepts_pushes(const PeerInfo& peer) const {
  return !fabric_.get_config().is_client && tunables_.discovery && peer.multi_rail &&
         peer.discovery;
}

Task<Result<PeerInfo>> Discovery::ping(PingRequest request) {
  std::vector<std::byte> buffer(request.is_gateway_check ? gateway_check_bytes
                                                         : default_ping_bytes);
  for (;;) {
    const Limits limits{.timeout = request.deadline - loop_.now(), .stop = &request.stop};
    auto reply = co_await pending<Transferred>([&](Completion<Transferred> on_complete) {
      initiator_.get(make_ping_remote(request.peer, request.source), buffer, limits,
                     std::move(on_complete));
    });
    if (!reply) {
      reply.error().may_have_arrived = false;  // A ping has no side effects.
      co_return fail(std::move(reply.error()));
    }

    const auto bytes = std::span(buffer).first(reply->size_bytes);
    const std::size_t required_bytes = wire::get_ping_buffer_size(bytes).value_or(0);
    if (required_bytes <= buffer.size()) {
      auto peer_info = wire::decode_ping_buffer(bytes);
      if (!peer_info) peer_info.error().peer = request.peer;
      co_return peer_info;
    }
    buffer.resize(required_bytes);
  }
}

/// The NIDs that a node reported at NID `peer` are accepted if they include `peer` or another known
/// NID of that node, and include no local NID and no NID of a configured peer.
bool Discovery::can_merge_nids(const Nid& peer, const Peer& reported) const {
  const auto is_reserved = [this](const Nid& nid) {
    const Peer* const owner = peers_.find(nid);
    return fabric_.is_local_nid(nid) || (owner != nullptr && owner->configured);
  };
  const Peer* const existing = peers_.find(peer);
  return reported.nids.size() <= max_node_nids &&
         (std::ranges::contains(reported.nids, peer) ||
          (existing != nullptr && shares_listed_nid(*existing, reported))) &&
         std::ranges::none_of(reported.nids, is_reserved);
}

/// Builds the record for a node that reported `peer_info` at NID `peer`.
Peer Discovery::make_peer_record(const Nid& peer, PeerInfo peer_info) const {
  const Peer* const existing = peers_.find(peer);
  const bool configured = existing != nullptr && existing->configured;
  const Peer reported(peer_info);
  const bool uses_discovery = peer_info.multi_rail && peer_info.discovery && tunables_.discovery;
  const bool is_merged = !configured && uses_discovery && can_merge_nids(peer, reported);
  if (!is_merged) {
    peer_info.interfaces.clear();
    for (const Nid& nid : configured ? std::span(existing->nids) : std::span(&peer, 1)) {
      peer_info.interfaces.push_back({.nid = nid, .up = !reported.reports_nid_down(nid)});
    }
    peer_info.primary = peer_info.interfaces.front().nid;
    // Without discovery, a Multi-Rail peer does not know that this node is Multi-Rail.
    peer_info.multi_rail = configured || uses_discovery;
  }

  Peer record(std::move(peer_info));
  record.configured = configured;
  record.has_unmerged_nids = !record.info.multi_rail && reported.nids.size() > 1;
  if (existing != nullptr && (is_merged || (configured && reported.info.multi_rail)) &&
      shares_listed_nid(*existing, reported)) {
    add_withdrawn_nids(*existing, reported, record);
  }
  if (record.info.routing) {
    record.routed_interfaces.assign_range(reported.info.interfaces |
                                          std::views::take(max_node_nids));
  }
  return record;
}

Task<> Discovery::publish_peer(Nid peer, PeerInfo peer_info) {
  const auto record = std::make_shared<const Peer>(make_peer_record(peer, std::move(peer_info)));
  if (const Peer* const existing = peers_.find(peer); existing != nullptr && *existing == *record) {
    co_return;
  }
  std::ignore = co_await pending<void>([&](Completion<void> on_complete) {
    fabric_.broadcast_update(
        [record](WorkerContext& worker_context) { worker_context.update_peer(record); },
        [&origin = loop_, on_complete = std::move(on_complete)]() mutable {
          origin.post([on_complete = std::move(on_complete)]() mutable { on_complete({}); });
        });
  });
}

Task<Result<PeerInfo>> Discovery::discover(PingRequest request) {
  const auto get_known_sequence = [&] {
    const Peer* const existing = peers_.find(request.peer);
    return existing != nullptr ? existing->info.sequence : 0;
  };
  const std::uint32_t previous_sequence = get_known_sequence();
  auto peer_info = co_await ping(request);
  if (!peer_info || fabric_.is_local_nid(request.peer)) co_return peer_info;

  // A lower sequence number means a restart, unless a push has overtaken the reply.
  if (get_known_sequence() == previous_sequence || get_known_sequence() <= peer_info->sequence) {
    co_await publish_peer(request.peer, *peer_info);
  }
  if (accepts_pushes(*peer_info) && (request.push || previous_sequence == 0)) {
    auto push_result =
        co_await ping_publisher_.push(request.peer, request.source, request.deadline, request.stop);
    if (!push_result) co_return fail(std::move(push_result.error()));
  }
  co_return peer_info;
}

void Discovery::schedule_discovery(const Nid& peer) {
  const StaticConfig& config = fabric_.get_config();
  const bool needs_discovery =
      ping_publisher_.has_multiple_rails() ||
      (peers_.was_merged(peer) && tunables_.discovery && !config.is_client);
  if (!needs_discovery || peers_.find(peer) != nullptr || fabric_.is_local_nid(peer)) return;
  const Instant now = loop_.now();
  if (const auto attempt = retry_times_.find(peer); attempt != retry_times_.end()) {
    if (now < attempt->second) return;
  } else if (retry_times_.size() == max_discovery_attempts) {
    return;
  }
  retry_times_[peer] = now + config.check_timeout;
  if (!expiry_timer_.is_armed()) loop_.arm(expiry_timer_, config.check_timeout);
  // Deferred, because the caller may be the selector.
  loop_.post([this, request = PingRequest{.peer = peer, .deadline = now + config.check_timeout}] {
    detail::start(discover(request),
                  [this, peer = request.peer](const Result<PeerInfo>& /*result*/) {
                    // If the record is removed, the next message discovers the peer again.
                    if (peers_.find(peer) != nullptr) retry_times_.erase(peer);
                  });
  });
}

/// A peer whose discovery failed is tried again on the next send to it.
void Discovery::expire_attempts() {
  erase_if(retry_times_, [now = loop_.now()](const auto& entry) { return now >= entry.second; });
  if (!retry_times_.empty()) loop_.arm(expiry_timer_, fabric_.get_config().check_timeout);
  selector_.invalidate_cache();
}

}  // namespace ulnet::fabric
