#include "fabric/path.hpp"

#include <algorithm>
#include <cassert>
#include <mutex>
#include <ulnet/format.hpp>
#include <utility>

#include "fabric/return_paths.hpp"
#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

constexpr Duration drop_log_interval = std::chrono::minutes(1);

const Error& get_revoked_error() {
  static const Error error{.code = Errc::cancelled,
                           .message = "the payload was revoked before it was sent"};
  return error;
}

bool is_same_error(const Error& first, const Error& second) {
  return first.code == second.code && first.message == second.message &&
         first.peer == second.peer && first.may_have_arrived == second.may_have_arrived &&
         first.remote_errno == second.remote_errno;
}

bool is_revoked(OutgoingMessage& message) {
  const std::lock_guard lock(message.payload);
  return message.payload.is_revoked();
}

}  // namespace

LinkContext::LinkContext(LocalNi& local_ni, const ProcessId& next_hop)
    : loop(local_ni.context.loop),
      log(local_ni.context.log),
      config(local_ni.context.fabric.get_config()),
      device_counters(local_ni.counters),
      worker_index(local_ni.context.index),
      local_nid(local_ni.nid),
      peer(next_hop.nid),
      local_pid(local_ni.pid),
      peer_pid(next_hop.pid) {}

ReceiveAction LinkContext::on_header(const ReceivedHeader& received) {
  return static_cast<Path&>(*this).receive_header(received);
}

void LinkContext::on_send_complete(OutgoingMessage& message, const Error* error) {
  static_cast<Path&>(*this).complete_send(message, error);
}

void LinkContext::on_send_skipped(OutgoingMessage& message) {
  static_cast<Path&>(*this).skip_send(message);
}

void LinkContext::on_link_failure(const Error& error) {
  static_cast<Path&>(*this).fail_link(error);
}

bool LinkContext::pull_queued_messages() { return static_cast<Path&>(*this).send_queued(); }

bool LinkContext::has_alternative() const {
  return static_cast<const Path&>(*this).has_alternate_path();
}

bool LinkContext::is_stopped() const {
  return static_cast<const Path&>(*this).local_ni.context.is_stopped();
}

bool LinkContext::is_responder_required() const {
  return static_cast<const Path&>(*this).local_ni.context.fabric.is_responder_required();
}

NidOwner LinkContext::find_owner(Duration max_age) {
  return static_cast<Path&>(*this).local_ni.find_owner(max_age);
}

Path::Path(LocalNi& parent_ni, const ProcessId& next_hop)
    : LinkContext(parent_ni, next_hop),
      local_ni(parent_ni),
      peer_credits_(config.get_peer_credits(local_nid.net())),
      return_paths_(needs_return_paths(*this) ? ReturnPaths::closed : ReturnPaths::open),
      link_(parent_ni.driver.create_link(*this)) {}

Path::~Path() = default;

PathKey Path::get_key() const {
  return {.interface = local_ni.interface, .next_hop = peer, .pid = peer_pid};
}

PathStatus Path::get_status() const {
  return {.local = local_ni.nid,
          .peer = peer,
          .credits = peer_credits_,
          .credits_in_use = get_credits_in_use(),
          .queued = queued_count_,
          .sent = sent_count_,
          .received = received_count_};
}

bool Path::has_alternate_path() const {
  if (peer_pid != lustre_pid) return false;
  const WorkerContext& context = local_ni.context;
  const PathHealth* const path_health = context.health.find(get_key());
  return (path_health != nullptr && path_health->has_alternative) ||
         context.topology.get_paths_to_node(peer).size() > 1;
}

Path::TrafficClass& Path::get_traffic_class(const OutgoingMessage& message) {
  // On RDMA, a GET for a whole reply holds its credit until the data has arrived.
  const std::size_t bytes =
      message.whole_reply ? message.header.length : message.header.payload_bytes;
  return classes_[bytes >= min_bulk_bytes ? 1 : 0];
}

// The first message of each traffic class needs no interface credit. Otherwise a few dozen dead or
// slow peers could hold all of them and block traffic to other peers.
bool Path::try_acquire_credits(TrafficClass& traffic_class) {
  std::size_t& credits_in_use = traffic_class.credits_in_use;
  if (credits_in_use == peer_credits_ ||
      (credits_in_use > 0 && !local_ni.try_acquire_credit(*this))) {
    return false;
  }
  ++credits_in_use;
  return true;
}

void Path::release_credits(const OutgoingMessage& message) {
  if (message.token != 0) return;
  TrafficClass& traffic_class = get_traffic_class(message);
  assert(traffic_class.credits_in_use > 0);
  if (--traffic_class.credits_in_use > 0) local_ni.release_credit();
  if (!traffic_class.queue.empty()) loop.defer(send_job_);
}

void Path::send(OutgoingMessage& message) {
  assert(loop.is_current());
  // An ACK or REPLY also has portal 0.
  const bool is_request = message.header.portal != wire::ping_portal;
  if (return_paths_ != ReturnPaths::open && is_request) [[unlikely]] {
    hold_until_reachable(message);
  } else {
    send_or_enqueue(message);
  }
}

void Path::hold_until_reachable(OutgoingMessage& message) {
  message.blocked_reason.store("the peer has not answered the ping that precedes the first request",
                               std::memory_order_relaxed);
  held_messages_.push_back(message);
  if (std::exchange(return_paths_, ReturnPaths::opening) == ReturnPaths::opening) return;
  // Deferred, because the caller may be in the middle of starting an operation.
  loop.post([this] {
    detail::start(open_return_paths(*this), [this](bool has_link) {
      while (OutgoingMessage* held = base::pop(held_messages_)) send_or_enqueue(*held);
      return_paths_ = has_link ? ReturnPaths::open : ReturnPaths::closed;
    });
  });
}

void Path::send_or_enqueue(OutgoingMessage& message) {
  TrafficClass& traffic_class = get_traffic_class(message);
  OutgoingList& queue = traffic_class.queue;
  if (message.token != 0 || (queue.empty() && try_acquire_credits(traffic_class))) {
    link_->send(message);
    return;
  }
  message.blocked_reason.store("the message was waiting for a send credit",
                               std::memory_order_relaxed);
  queue.insert(message.urgent ? queue.begin() : queue.end(), message);
  if (++queued_count_ > purge_threshold_) purge_revoked();
}

// Expired messages would accumulate behind a stalled peer. Purging each time the queue length
// doubles has constant amortized cost.
void Path::purge_revoked() {
  for (TrafficClass& traffic_class : classes_) {
    for (auto next = traffic_class.queue.begin(); next != traffic_class.queue.end();) {
      OutgoingMessage& message = *next++;
      if (!is_revoked(message)) continue;
      message.unlink();
      --queued_count_;
      defer_failure(message, get_revoked_error());
    }
  }
  purge_threshold_ = (2 * queued_count_) + 1024;
}

bool Path::send_queued() {
  bool has_sent = false;
  for (TrafficClass& traffic_class : classes_) {
    while (!traffic_class.queue.empty() && try_acquire_credits(traffic_class)) {
      --queued_count_;
      link_->send(*base::pop(traffic_class.queue));
      has_sent = true;
    }
  }
  return has_sent;
}

void Path::complete_send(OutgoingMessage& message, const Error* error) {
  assert(loop.is_current() && !message.is_linked());
  LocalNi::Counters& counters = local_ni.counters;
  release_credits(message);
  if (error != nullptr) {
    counters.errors.add();
    defer_failure(message, *error);
    return;
  }
  ++sent_count_;
  if (message.forwarded) {
    counters.routed.add();
    counters.routed_bytes.add(message.header.payload_bytes);
  } else {
    counters.sent.add(message.header.type);
    counters.sent_bytes.add(message.header.payload_bytes);
  }
  message.finalize(nullptr);
}

void Path::skip_send(OutgoingMessage& message) {
  release_credits(message);
  defer_failure(message, get_revoked_error());
}

void Path::defer_failure(OutgoingMessage& message, const Error& error) {
  assert(loop.is_current() && !message.is_linked());
  if (failures_.empty() || !is_same_error(failures_.back().error, error)) {
    failures_.push_back({.error = error, .messages = OutgoingList()});
  }
  failures_.back().messages.push_back(message);
  loop.defer(failure_job_);
}

void Path::finalize_failures() {
  // A message that is resent and fails again goes to the next run of the job.
  for (Failure& failure : std::exchange(failures_, {})) {
    while (OutgoingMessage* message = base::pop(failure.messages)) {
      message->finalize(&failure.error);
    }
  }
}

void Path::fail_link(const Error& error) {
  assert(loop.is_current());
  WorkerContext& context = local_ni.context;
  mark_down();

  context.health.on_link_failure(get_key(), error);

  queued_count_ = 0;
  for (OutgoingList* const queue : {&classes_[0].queue, &classes_[1].queue, &held_messages_}) {
    while (OutgoingMessage* message = base::pop(*queue)) {
      local_ni.counters.errors.add();
      defer_failure(*message, error);
    }
  }
  if (return_paths_ == ReturnPaths::open && needs_return_paths(*this)) {
    return_paths_ = ReturnPaths::closed;
  }
  if (context.is_stopped()) return;
  fail_unanswered(get_key(), error);
  for (std::size_t worker = 0; worker < context.fabric.get_worker_count(); ++worker) {
    context.fabric.get_context(worker).peer_watchers.on_link_failure(get_key(), error);
  }
  if (peer_pid == lustre_pid) return;
  // Requests to a client move to the interface on which it is connected; see TxMessage.
  for (const auto& other_ni : context.local_nis) {
    if (other_ni.get() != &local_ni && other_ni->nid.is_neighbour_of(peer) &&
        !other_ni->is_connected(get_peer_id())) {
      fail_unanswered({.interface = other_ni->interface, .next_hop = peer, .pid = peer_pid}, error);
    }
  }
}

void Path::fail_unanswered(const PathKey& path_key, const Error& error) {
  const Fabric& fabric = local_ni.context.fabric;
  for (std::size_t worker = 0; worker < fabric.get_worker_count(); ++worker) {
    fabric.get_context(worker).initiator.fail_unanswered(path_key, error);
  }
}

/// Only a router may deliver a message from another `source`, and never one from this net or from a
/// local NID. Logs a message that `drop_asym_route` rejects.
bool Path::check_source(const Nid& source, bool is_local_destination) {
  const WorkerContext& context = local_ni.context;
  if (context.peers.is_same_node(source, peer)) return true;
  if (is_local_destination && (source.net() == peer.net() || context.fabric.is_local_nid(source))) {
    return false;
  }
  const auto is_attached = [&](const auto& candidate_ni) {
    return !candidate_ni->condition.removed && candidate_ni->nid.net() == source.net();
  };
  if (!context.tunables.drop_asym_route || std::ranges::any_of(context.local_nis, is_attached) ||
      context.topology.is_gateway_to(source.net(), peer, loop.now())) {
    return true;
  }
  if (loop.now() >= next_drop_log_time_) {
    next_drop_log_time_ = loop.now() + drop_log_interval;
    log.warning(std::format(
        "{}: dropped a message from {}: drop_asym_route is set, and no route to net {} has this "
        "gateway",
        peer, source, source.net()));
  }
  return false;
}

ReceiveAction Path::receive_header(const ReceivedHeader& received) {
  assert(loop.is_current());
  const wire::Header& header = received.header;
  WorkerContext& context = local_ni.context;
  if (const char* violation = wire::validate_header(header)) {
    return {.kind = ReceiveAction::Kind::reject, .violation = violation};
  }

  if (local_ni.interface != loopback_interface) {
    ++received_count_;
    if (context.tunables.routing) context.silent_net_detector.on_activity(local_ni.interface);
    if (!has_received_) {
      has_received_ = true;
      context.health.on_first_receive(get_key());
    }
    const Nid& destination = header.destination.nid;
    const bool is_local_destination = destination == local_ni.nid;
    if (!is_local_destination &&
        (destination.net() == local_ni.nid.net() || context.fabric.is_local_nid(destination))) {
      return {.kind = ReceiveAction::Kind::reject,
              .violation = "a message addressed to a different NID on this net or node"};
    }
    // A client is not a router, and must not pose as another process.
    if (peer_pid != lustre_pid && header.source != get_peer_id()) {
      return local_ni.drop_message(header);
    }
    if (header.source.nid != peer && !check_source(header.source.nid, is_local_destination)) {
      return local_ni.drop_message(header);
    }
    if (!is_local_destination) {
      return context.tunables.routing ? context.forwarder.forward_message(*this, received)
                                      : local_ni.drop_message(header);
    }
  }

  const bool is_request =
      header.type == wire::MessageType::put || header.type == wire::MessageType::get;
  return is_request ? context.target.handle_request(*this, received)
                    : context.initiator.handle_response(*this, header);
}

}  // namespace ulnet::fabric
