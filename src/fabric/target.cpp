#include "fabric/target.hpp"

#include <bit>
#include <mutex>

#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

using portals::Match;
using runtime::Delegate;
using wire::MessageType;

/// Limit on queued responses for a peer that does not read them. Its further requests are dropped.
constexpr std::size_t max_responses_per_path = 2 * max_unanswered;
/// Above this total per worker, the per-path limit falls to `max_responses_when_congested`.
constexpr std::size_t max_responses = 2 * max_responses_per_path;
constexpr std::size_t max_responses_when_congested = 64;
/// A path is not read while this many of its events wait for handlers on other workers.
constexpr std::size_t max_remote_events = 4096;

void init_response_header(wire::Header& response, MessageType type, const ProcessId& requester,
                          const ProcessId& responder, const wire::Handle& handle) {
  response.type = type;
  response.destination = requester;
  response.source = responder;
  response.handle = handle;
}

}  // namespace

/// A PUT or GET from matching until its event has been delivered.
class Target::MatchedRequest : public base::Polymorphic {
 public:
  MatchedRequest(Path& source_path, portals::TransferBuffer& buffer)
      : path(source_path), entry_reference(buffer) {}

  Path::Reference path;
  portals::EntryReference entry_reference;
  Event event;

 protected:
  [[nodiscard]] WorkerContext& get_context() const { return path->local_ni.context; }

  void set_error(const Error& error) {
    error_ = std::make_unique<Error>(error);
    error_->peer = event.source;
    event.error = error_.get();
  }

  /// Runs the handler inline if the region belongs to this worker, and otherwise on its owner.
  void deliver_event() {
    if (entry_reference.owner == get_context().index) {
      on_event_delivered(get_context().regions.complete(entry_reference, event));
      return;
    }
    ++path->target_load.remote_event_count;
    job_.set_delegate(Delegate::bind<&MatchedRequest::deliver_on_owner>(this));
    get_context().fabric.get_context(entry_reference.owner).loop.send(job_);
  }

  /// For callers that may have application code on the stack.
  void defer_event() { get_context().loop.defer(job_); }

 private:
  /// Called after the handler has run, on the worker that received the request.
  virtual void on_event_delivered(bool acknowledge) = 0;

  void deliver_on_owner() {
    acknowledge_ = get_context()
                       .fabric.get_context(entry_reference.owner)
                       .regions.complete(entry_reference, event);
    job_.set_delegate(Delegate::bind<&MatchedRequest::on_owner_complete>(this));
    get_context().loop.send(job_);
  }

  void on_owner_complete() {
    if (--path->target_load.remote_event_count == max_remote_events / 2) {
      get_context().target.unthrottle(*path);
    }
    on_event_delivered(acknowledge_);
  }

  std::unique_ptr<Error> error_;
  runtime::Job job_{Delegate::bind<&MatchedRequest::deliver_event>(this)};
  bool acknowledge_ = false;
};

class Target::Ack final : public OutgoingMessage {
 public:
  explicit Ack(Path& path) : path_(path) { ++path.target_load.response_count; }

 private:
  void finalize(const Error* /*error*/) override {
    --path_->target_load.response_count;
    path_->local_ni.context.target.acks_.recycle(*this);
  }

  Path::Reference path_;
};

class Target::Put final : public IncomingMessage, public MatchedRequest {
 public:
  Put(Path& source_path, const wire::Handle& ack_handle)
      : MatchedRequest(source_path, payload), ack_handle_(ack_handle) {}

  void on_received(const Error* error) override {
    if (error != nullptr) {
      path->local_ni.counters.errors.add();
      set_error(*error);
      defer_event();
      return;
    }
    path->local_ni.count_received(MessageType::put, event.size_bytes);
    deliver_event();
  }

 private:
  void on_event_delivered(bool acknowledge) override {
    Target& target = get_context().target;
    if (acknowledge && !ack_handle_.is_none() && event.error == nullptr &&
        !get_context().is_stopped()) {
      Ack& ack = target.acks_.make(*path);
      init_response_header(ack.header, MessageType::ack, {event.source, event.initiator.pid},
                           {event.destination, path->local_pid}, ack_handle_);
      ack.header.match_bits = event.match_bits;
      ack.header.length = static_cast<std::uint32_t>(event.size_bytes);
      path->send(ack);
    }
    target.puts_.recycle(*this);
  }

  wire::Handle ack_handle_;
};

class Target::Reply final : public OutgoingMessage, public MatchedRequest {
 public:
  explicit Reply(Path& source_path) : MatchedRequest(source_path, payload) {}

 private:
  void finalize(const Error* error) override {
    --path->target_load.response_count;
    if (error != nullptr) set_error(*error);
    defer_event();
  }

  void on_event_delivered(bool /*acknowledge*/) override {
    get_context().target.replies_.recycle(*this);
  }
};

class Target::DelayedRequest final : public DelayedMessage {
 public:
  using DelayedMessage::DelayedMessage;

  /// Success means that the payload has been copied.
  void on_received(const Error* error) override {
    Target& target = get_target();
    if (error != nullptr) {
      path->local_ni.counters.errors.add();
      target.recycle_delayed(*this);
    } else if (const auto action = target.match_or_enqueue(*this)) {
      target.resume_delayed(*this, *action);
    }
  }

  void on_timeout() override { get_target().drop_delayed(*this); }

 private:
  [[nodiscard]] Target& get_target() const { return path->local_ni.context.target; }
};

Target::Target(WorkerContext& context) : context_(context) {}
Target::~Target() = default;

ReceiveAction Target::handle_request(Path& path, const ReceivedHeader& received) {
  const wire::Header& header = received.header;
  const bool is_get = header.type == MessageType::get;
  if (header.portal >= portal_count || header.length > max_payload_bytes || context_.is_stopped() ||
      ((is_get || !header.handle.is_none()) && !can_respond(path))) {
    return path.local_ni.drop_message(header);
  }

  if (path.target_load.remote_event_count >= max_remote_events) return throttle(path, received);
  if (is_get) return serve_get(path, received);

  // While a match pass is pending, a new PUT must not overtake the delayed ones.
  if (!delayed_queue_.is_pending(header.portal)) {
    if (const auto action = try_match_put(path, header)) return *action;
    if (!context_.fabric.is_lazy(header.portal)) return path.local_ni.drop_message(header);
  }
  return delay_put(path, received);
}

bool Target::can_respond(const Path& path) const {
  const bool is_congested = replies_.get_live_count() + acks_.get_live_count() >= max_responses;
  return path.target_load.response_count <
         (is_congested ? max_responses_when_congested : max_responses_per_path);
}

std::optional<ReceiveAction> Target::try_match_put(Path& path, const wire::Header& header) {
  Put& put = puts_.make(path, header.handle);
  const Match match_result = match_request(header, put);
  if (match_result == Match::matched) {
    return ReceiveAction{.kind = ReceiveAction::Kind::receive, .incoming = &put};
  }
  puts_.recycle(put);
  return match_result == Match::no_space ? std::optional(path.local_ni.drop_message(header))
                                         : std::nullopt;
}

ReceiveAction Target::serve_get(Path& path, const ReceivedHeader& received) {
  const wire::Header& header = received.header;
  Reply& reply = replies_.make(path);
  if (match_request(header, reply) != Match::matched) {
    replies_.recycle(reply);
    return path.local_ni.drop_message(header);
  }
  path.local_ni.count_received(MessageType::get, 0);
  init_response_header(reply.header, MessageType::reply, header.source,
                       {header.destination.nid, path.local_pid}, header.handle);
  reply.header.payload_bytes = static_cast<std::uint32_t>(reply.event.size_bytes);
  reply.token = received.token;
  reply.urgent = header.portal == wire::ping_portal;
  ++path.target_load.response_count;
  path.send(reply);
  return {.kind = ReceiveAction::Kind::done};
}

/// Matches against this worker's regions first, then against those of the other workers.
Match Target::match_request(const wire::Header& header, MatchedRequest& matched) {
  const bool is_put = header.type == MessageType::put;
  const Peer* const peer = context_.peers.find(header.source.nid);
  // A client is not Multi-Rail, even if the owner of its NID is.
  const bool is_client = header.source.pid != lustre_pid;
  if (peer == nullptr && !is_client && header.portal != wire::ping_portal &&
      (context_.ping_publisher.has_multiple_rails() ||
       context_.peers.was_merged(header.source.nid))) {
    context_.discovery.schedule_discovery(header.source.nid);
  }
  portals::Request request{
      .kind = is_put ? Access::put : Access::get,
      .portal = header.portal,
      .match_bits = header.match_bits,
      .sender_nids = peer != nullptr ? std::span(peer->nids) : std::span(&header.source.nid, 1),
      .sender_pid = header.source.pid,
      .offset = header.offset,
      .size = is_put ? header.payload_bytes : header.length};

  const auto match_on_any_worker = [&] {
    Match result = context_.regions.match(request, matched.entry_reference);
    const std::size_t workers = context_.fabric.get_worker_count();
    for (std::size_t step = 1; result == Match::none && step < workers; ++step) {
      result = context_.fabric.get_context((context_.index + step) % workers)
                   .regions.match(request, matched.entry_reference);
    }
    return result;
  };
  const Nid primary_nid = request.sender_nids.front();
  Match match_result = match_on_any_worker();
  if (match_result == Match::none) {
    // The region may have been exposed before a change of the peer table.
    request.sender_nids = context_.peers.get_former_nids(header.source.nid, context_.loop.now());
    if (!request.sender_nids.empty()) match_result = match_on_any_worker();
  }

  Event& event = matched.event;
  event.kind = request.kind;
  event.initiator.nid = is_client ? header.source.nid : primary_nid;
  event.initiator.pid = header.source.pid;
  event.source = header.source.nid;
  event.destination = header.destination.nid;
  event.match_bits = header.match_bits;
  event.header_data = header.header_data;
  event.offset = matched.entry_reference.extent.offset;
  event.size_bytes = matched.entry_reference.extent.size;
  event.requested_bytes = request.size;
  return match_result;
}

// Delayed requests.

ReceiveAction Target::delay_put(Path& path, const ReceivedHeader& received) {
  DelayedMessage& message = delayed_requests_.make(path, received);
  if (delayed_queue_.try_reserve_copy(message)) {
    return {.kind = ReceiveAction::Kind::receive, .incoming = &message};
  }
  if (const auto action = match_or_enqueue(message)) {
    recycle_delayed(message);
    return *action;
  }
  return {.kind = ReceiveAction::Kind::delay, .incoming = &message};
}

/// Returns the action for `message`, or enqueues it and returns nullopt.
std::optional<ReceiveAction> Target::match_or_enqueue(DelayedMessage& message) {
  const wire::Header& header = message.received.header;
  delayed_queue_.mark_occupied(header.portal);
  // A region may have been exposed after the first match attempt but before the mark was visible.
  if (!delayed_queue_.is_pending(header.portal)) {
    if (const auto action = try_match_put(*message.path, header)) return action;
  }
  if (!can_delay(header.portal)) return message.path->local_ni.drop_message(header);
  delayed_queue_.push_back(message);
  context_.loop.arm(message.timer, context_.tunables.timeout);
  return std::nullopt;
}

bool Target::can_delay(Portal portal) const {
  return (context_.fabric.is_lazy(portal) || delayed_queue_.is_pending(portal)) &&
         !context_.is_stopped();
}

bool Target::has_match_entries(Portal portal) const {
  for (std::size_t worker = 0; worker < context_.fabric.get_worker_count(); ++worker) {
    if (context_.fabric.get_context(worker).regions.has_entries(portal)) return true;
  }
  return false;
}

void Target::schedule_match(Portal portal) {
  if (delayed_queue_.mark_pending(portal)) context_.loop.send(match_job_);
}

void Target::match_pending_portals() {
  for (std::uint64_t bitmap = delayed_queue_.take_pending_portals(); bitmap != 0;
       bitmap &= bitmap - 1) {
    match_delayed(static_cast<Portal>(std::countr_zero(bitmap)));
  }
}

void Target::match_delayed(Portal portal) {
  const bool is_lazy = can_delay(portal);
  base::List<DelayedMessage> unmatched;
  // A handler that exposes a region schedules another pass, which starts with the unmatched
  // messages.
  while (!delayed_queue_.is_empty(portal) && (!is_lazy || has_match_entries(portal)) &&
         (unmatched.empty() || !delayed_queue_.is_pending(portal))) {
    DelayedMessage& message = *delayed_queue_.pop_front(portal);
    if (const auto action = try_match_put(*message.path, message.received.header)) {
      resume_delayed(message, *action);
    } else if (is_lazy) {
      unmatched.push_back(message);
    } else {
      drop_delayed(message);
    }
  }
  delayed_queue_.restore_front(portal, unmatched);
}

ReceiveAction Target::throttle(Path& path, const ReceivedHeader& received) {
  DelayedMessage& message = delayed_requests_.make(path, received);
  path.target_load.throttled.push_back(message);
  return {.kind = ReceiveAction::Kind::delay, .incoming = &message};
}

void Target::unthrottle(Path& path) {
  base::List<DelayedMessage> throttled;
  throttled.swap(path.target_load.throttled);
  while (DelayedMessage* message = base::pop(throttled)) {
    resume_delayed(*message, handle_request(path, message->received));
  }
}

void Target::stop() {
  for (Portal portal = 0; portal < portal_count; ++portal) {
    while (DelayedMessage* message = delayed_queue_.pop_front(portal)) drop_delayed(*message);
  }
}

/// Applies `action` to the payload of `message`, and recycles `message`.
void Target::resume_delayed(DelayedMessage& message, const ReceiveAction& action) {
  if (!message.is_copied) {
    message.received.receiver->resume(action);
  } else if (action.kind == ReceiveAction::Kind::receive) {
    {
      const std::lock_guard lock(action.incoming->payload);
      action.incoming->payload.write(0, message.copy);
    }
    action.incoming->on_received(nullptr);
  }
  recycle_delayed(message);
}

void Target::drop_delayed(DelayedMessage& message) {
  resume_delayed(message, message.path->local_ni.drop_message(message.received.header));
}

void Target::recycle_delayed(DelayedMessage& message) {
  delayed_queue_.release_copy(message);
  delayed_requests_.recycle(static_cast<DelayedRequest&>(message));
}

}  // namespace ulnet::fabric
