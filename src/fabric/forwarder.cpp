#include "fabric/forwarder.hpp"

#include <ulnet/format.hpp>

#include "fabric/tx_message.hpp"
#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

using portals::TransferBuffer;
using runtime::Delegate;
using wire::MessageType;

constexpr std::size_t small_bytes = 4096;
/// Tiny and small messages use little memory, and are far more numerous than large ones.
constexpr std::size_t small_credit_multiplier = 16;
/// A router multiplexes many senders on one connection. So that one stalled receiver does not block
/// all of them, a message from a router to a next hop that has stalled for this long may exceed the
/// limits of its sender and its next hop.
constexpr Duration stall_timeout = std::chrono::seconds(1);
/// If the pool has no room for that, the message is dropped once the stall has lasted for
/// `Tunables::timeout` divided by this.
constexpr int stall_drop_divisor = 5;
constexpr const char* stalled_reason = "the next hop is not reading";

bool is_request(const wire::Header& header) {
  return header.type == MessageType::put || header.type == MessageType::get;
}

std::size_t get_pool_index(const wire::Header& header) {
  if (header.payload_bytes == 0) return 0;
  return header.payload_bytes <= small_bytes ? 1 : 2;
}

/// A node accepts a substituted NID of its peer only if both are Multi-Rail. Even then, the
/// selector substitutes only for a NID that is down.
bool can_change_destination(const PeerTable& peers, const wire::Header& header) {
  if (is_request(header) && header.portal == wire::ping_portal) return false;
  const Peer* const source = peers.find(header.source.nid);
  return source != nullptr && source->info.multi_rail && header.source.pid == lustre_pid;
}

void log_drop(runtime::Log& log, const Nid& destination, const Nid& source,
              std::string_view reason) {
  log.warning(std::format("{}: dropped a message from {}: {}", destination, source, reason));
}

}  // namespace

/// One message from reception until it has been forwarded or dropped.
class Forwarder::ForwardedMessage final : public IncomingMessage,
                                          public TxMessage,
                                          public QueueHook {
 public:
  ForwardedMessage(Forwarder& owner, Path& source_path, const ReceivedHeader& received)
      : TxMessage(owner.context_),
        pool(get_pool_index(received.header)),
        sender(owner.acquire_neighbour(source_path.peer, source_path.peer_pid)),
        owner_(owner),
        source_path_(source_path),
        receiver_(received.receiver),
        via_router_(received.header.source.nid != source_path.peer &&
                    !context.peers.is_same_node(received.header.source.nid, source_path.peer)) {
    header = received.header;
    forwarded = true;
    query.destination = header.destination.nid;
    query.forwarded = true;
    query.exact = !can_change_destination(context.peers, header);
  }

  ~ForwardedMessage() override {
    release_buffer();
    --sender.reference_count;
    if (next_hop != nullptr) --next_hop->reference_count;
  }

  /// Requires a selected path.
  ReceiveAction acquire_or_enqueue() {
    next_hop = &owner_.acquire_neighbour(get_path_key().next_hop, get_path_key().pid);
    Queue* const queue = owner_.find_blocking_queue(*this);
    if (queue == nullptr || try_exceed_limits()) {
      acquire_buffer();
      return {.kind = ReceiveAction::Kind::receive, .incoming = this};
    }
    if (should_drop_for_stall()) {
      const ReceiveAction action = drop(stalled_reason);
      owner_.messages_.recycle(*this);
      return action;
    }
    queue->push_back(*this);
    ++owner_.waiting_count_;
    deadline_ = context.loop.now() + context.tunables.timeout;
    arm_timer();
    return {.kind = ReceiveAction::Kind::delay, .incoming = this};
  }

  /// Ends the wait. The driver is resumed from a deferred job, because it may be inside a send.
  void admit() {
    dequeue();
    acquire_buffer();
    context.loop.defer(resume_job_);
  }

  void abort_wait(const char* reason) {
    dequeue();
    receiver_->resume(drop(reason));
    owner_.messages_.recycle(*this);
  }

  void on_received(const Error* error) override {
    if (error != nullptr) {
      source_path_->local_ni.counters.errors.add();
      dequeue();
      owner_.messages_.recycle(*this);
      return;
    }
    deadline_ = context.loop.now() + context.tunables.timeout;
    OutgoingMessage::payload.open(TransferBuffer::Role::source, buffer_, 0, header.payload_bytes);
    arm_timer();
    send();
  }

  const std::size_t pool;
  Neighbour& sender;
  Neighbour* next_hop = nullptr;

 private:
  [[nodiscard]] bool is_waiting() const { return QueueHook::is_linked(); }

  [[nodiscard]] bool is_next_hop_stalled(Duration duration) const {
    const Usage& usage = next_hop->as_next_hop[pool];
    // A next hop that holds no buffers is not the cause of the wait.
    return usage.buffer_count > 0 &&
           context.loop.now() - std::max(usage.last_send_time, usage.busy_start_time) >= duration;
  }

  bool try_exceed_limits() {
    exceeds_limits_ = via_router_ && is_next_hop_stalled(stall_timeout) &&
                      next_hop->as_next_hop[pool].buffer_count <
                          owner_.pools_[pool].buffers.get_available_count();
    return exceeds_limits_;
  }

  [[nodiscard]] bool should_drop_for_stall() const {
    return via_router_ && is_next_hop_stalled(context.tunables.timeout / stall_drop_divisor);
  }

  /// A message does not expire while the messages ahead of it are being sent, however slowly.
  void extend_deadline() {
    Instant last_send_time = next_hop->as_next_hop[pool].last_send_time;
    if (is_waiting()) {
      last_send_time = std::max(last_send_time, sender.as_sender[pool].last_send_time);
    }
    deadline_ = std::max(deadline_, last_send_time + context.tunables.timeout);
  }

  void arm_timer() {
    const Duration remaining = deadline_ - context.loop.now();
    context.loop.arm(
        timer_, is_waiting() && via_router_ ? std::min(remaining, stall_timeout / 4) : remaining);
  }

  void dequeue() {
    if (!is_waiting()) return;
    QueueHook::unlink();
    --owner_.waiting_count_;
    timer_.cancel();
  }

  void resume_receive() {
    receiver_->resume({.kind = ReceiveAction::Kind::receive, .incoming = this});
  }

  void acquire_buffer() {
    holds_buffer_ = true;
    buffer_ = owner_.pools_[pool].buffers.acquire_buffer();
    if (!exceeds_limits_) ++sender.as_sender[pool].buffer_count;
    Usage& usage = next_hop->as_next_hop[pool];
    if (usage.buffer_count++ == 0) usage.busy_start_time = context.loop.now();
    IncomingMessage::payload.open(TransferBuffer::Role::sink, buffer_, 0, header.payload_bytes);
  }

  void release_buffer() {
    if (!std::exchange(holds_buffer_, false)) return;
    Pool& buffer_pool = owner_.pools_[pool];
    buffer_pool.buffers.release_buffer(std::move(buffer_));
    if (!exceeds_limits_) --sender.as_sender[pool].buffer_count;
    --next_hop->as_next_hop[pool].buffer_count;
    owner_.admit_waiting(buffer_pool.waiting);
    owner_.admit_waiting(next_hop->as_next_hop[pool].waiting);
    owner_.admit_waiting(sender.as_sender[pool].waiting);
  }

  void on_timeout() {
    extend_deadline();
    const bool is_expired = context.loop.now() >= deadline_;
    if (!is_waiting() && is_expired) {
      // The link may still hold the message, but its buffer is released now.
      expired_ = true;
      if (!OutgoingMessage::payload.revoke()) {
        drop("the timeout expired before the message was sent");
      }
      release_buffer();
    } else if (is_expired) {
      abort_wait("the timeout expired while waiting for a router buffer");
    } else if (is_waiting() && try_exceed_limits()) {
      admit();
    } else if (is_waiting() && should_drop_for_stall()) {
      abort_wait(stalled_reason);
    } else {
      arm_timer();
    }
  }

  void on_result(const Error* error) override {
    owner_.last_active_time_ = context.loop.now();
    if (error == nullptr) {
      next_hop->as_next_hop[pool].last_send_time = context.loop.now();
      sender.as_sender[pool].last_send_time = context.loop.now();
    } else if (!expired_) {
      // The buffer stays accounted to the original next hop.
      if (!OutgoingMessage::payload.rewind() && select_alternate_path(*error) &&
          owner_.can_forward(*source_path_, *this)) {
        send();
        return;
      }
      drop(error->message);
    }
    owner_.messages_.recycle(*this);
  }

  ReceiveAction drop(std::string_view reason) {
    log_drop(context.log, query.destination, header.source.nid, reason);
    return source_path_->local_ni.drop_message(header);
  }

  Forwarder& owner_;
  Path::Reference source_path_;
  Receiver* receiver_;
  PooledBuffer buffer_;
  Instant deadline_;
  bool via_router_;
  bool holds_buffer_ = false;
  bool exceeds_limits_ = false;
  bool expired_ = false;
  runtime::Timer timer_{Delegate::bind<&ForwardedMessage::on_timeout>(this)};
  runtime::Job resume_job_{Delegate::bind<&ForwardedMessage::resume_receive>(this)};
};

Forwarder::Forwarder(WorkerContext& context, std::uint64_t seed)
    : context_(context),
      pools_{Pool(0), Pool(small_bytes), Pool(max_payload_bytes)},
      loop_detector_(context, seed) {
  set_limits();
}

Forwarder::~Forwarder() = default;

void Forwarder::set_limits() {
  const RouterConfig& limits = context_.tunables.router;
  const std::array buffers{limits.tiny_buffers, limits.small_buffers, limits.large_buffers};
  for (std::size_t index = 0; index < pool_count; ++index) {
    Pool& pool = pools_[index];
    const std::size_t scale = index + 1 == pool_count ? 1 : small_credit_multiplier;
    pool.buffers.set_limit(
        std::max<std::size_t>(buffers[index] / context_.fabric.get_config().workers, 1));
    pool.sender_limit = scale * limits.sender_credits;
    pool.next_hop_limit = scale * limits.next_hop_limit;
  }
}

ReceiveAction Forwarder::forward_message(Path& path, const ReceivedHeader& received) {
  const wire::Header& header = received.header;
  if (context_.is_stopped() || context_.fabric.is_local_nid(header.source.nid)) {
    loop_detector_.on_own_message(header, path.peer);
    return path.local_ni.drop_message(header);
  }
  last_active_time_ = context_.loop.now();

  ForwardedMessage& message = messages_.make(*this, path, received);
  if (!message.sender.has_sent_request && is_request(header) && header.source.pid == lustre_pid) {
    message.sender.has_sent_request = true;
    context_.router_users.on_request(path.peer);
  }
  if (!message.select_path()) {
    log_drop(context_.log, header.destination.nid, header.source.nid,
             context_.selector.make_no_route_error(message.query).message);
  } else if (!can_forward(path, message)) {
    context_.log.warning(
        std::format("{}: routing loop: the route to net {} leads back to this sender", path.peer,
                    header.destination.nid.net()));
  } else if (!message.is_routed() || loop_detector_.should_forward(header, path.peer)) {
    return message.acquire_or_enqueue();
  }
  messages_.recycle(message);
  return path.local_ni.drop_message(header);
}

bool Forwarder::can_forward(const Path& source_path, const ForwardedMessage& message) const {
  return !message.is_routed() ||
         !context_.peers.is_same_node(source_path.peer, message.get_path_key().next_hop);
}

/// Returns the queue in which `message` must wait, or null. No next hop may hold more buffers than
/// remain free, so stalled next hops cannot exhaust the pool.
Forwarder::Queue* Forwarder::find_blocking_queue(const ForwardedMessage& message) {
  Pool& pool = pools_[message.pool];
  Usage& sender = message.sender.as_sender[message.pool];
  Usage& next_hop = message.next_hop->as_next_hop[message.pool];
  if (next_hop.buffer_count > 0 &&
      next_hop.buffer_count >= std::min(pool.next_hop_limit, pool.buffers.get_available_count())) {
    return &next_hop.waiting;
  }
  if (sender.buffer_count >= pool.sender_limit) return &sender.waiting;
  return pool.buffers.get_available_count() == 0 ? &pool.waiting : nullptr;
}

void Forwarder::admit_waiting(Queue& queue) {
  while (!queue.empty()) {
    auto& first = static_cast<ForwardedMessage&>(queue.front());
    Queue* const blocking_queue = find_blocking_queue(first);
    if (blocking_queue == &queue) return;
    if (blocking_queue == nullptr) {
      first.admit();
    } else {
      blocking_queue->splice(blocking_queue->end(), queue, queue.begin());
    }
  }
}

Forwarder::Neighbour& Forwarder::acquire_neighbour(const Nid& nid, Pid pid) {
  if (neighbours_.size() > eviction_threshold_) evict_unused_neighbours();
  std::unique_ptr<Neighbour>& neighbour = neighbours_[{.next_hop = nid, .pid = pid}];
  if (!neighbour) neighbour = std::make_unique<Neighbour>();
  ++neighbour->reference_count;
  return *neighbour;
}

void Forwarder::evict_unused_neighbours() {
  erase_if(neighbours_, [](const auto& entry) { return entry.second->reference_count == 0; });
  eviction_threshold_ = (2 * neighbours_.size()) + 16384;
}

void Forwarder::stop() {
  const auto clear = [](Queue& queue) {
    while (!queue.empty()) {
      static_cast<ForwardedMessage&>(queue.front()).abort_wait("the router is stopping");
    }
  };
  for (std::size_t pool = 0; pool < pool_count; ++pool) {
    clear(pools_[pool].waiting);
    for (const auto& [key, neighbour] : neighbours_) {
      clear(neighbour->as_sender[pool].waiting);
      clear(neighbour->as_next_hop[pool].waiting);
    }
  }
}

void Forwarder::add_status_to(RouterStatus& status) const {
  status.waiting += waiting_count_;
  for (std::size_t pool = 0; pool < pool_count; ++pool) {
    const RouterStatus::Pool& local_status = pools_[pool].buffers.get_status();
    RouterStatus::Pool& sum = status.pools[pool];
    sum.buffer_bytes = local_status.buffer_bytes;
    sum.limit += local_status.limit;
    sum.allocated += local_status.allocated;
    sum.in_use += local_status.in_use;
    sum.most_in_use += local_status.most_in_use;
  }
}

}  // namespace ulnet::fabric
