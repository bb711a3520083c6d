#include "rpc/client/request_queue.hpp"

#include <atomic>
#include <chrono>
#include <format>
#include <limits>
#include <tuple>
#include <utility>

namespace ulnet::rpc {
namespace {

/// Further calls fail with Errc::busy.
constexpr std::size_t max_outstanding_calls = std::size_t{1} << 20U;
constexpr Xid xid_batch_size = 256 * xid_step;

/// Returns the first XID of a new batch. All clients of a node share its reply portals, so XIDs are
/// unique in the process. They start at the time in nanoseconds, above those of an earlier process.
Xid reserve_xid_batch() {
  static std::atomic<Xid> next{
      static_cast<Xid>(Duration(std::chrono::system_clock::now().time_since_epoch()).count()) /
      xid_step * xid_step};
  return next.fetch_add(xid_batch_size, std::memory_order_relaxed);
}

}  // namespace

RequestQueue::RequestQueue(Import& import, Worker& worker, std::size_t max_in_flight,
                           Callback<void()> on_connection_needed)
    : import_(import), worker_(worker), on_connection_needed_(std::move(on_connection_needed)) {
  for (Window& window : windows_.values) window.free_slot_count = max_in_flight;
  windows_[CallClass::urgent].free_slot_count = std::numeric_limits<std::size_t>::max();
}

void RequestQueue::submit(ClientRequest& request, RequestType type, const Method<>& method,
                          const CallOptions& options, detail::ReplyHandler&& on_complete,
                          const CallExtension* extension) {
  request.begin(type, method, options, std::move(on_complete), extension);
  Window& window = windows_[request.get_call_class()];
  if (options.stop != nullptr && options.stop->stop_requested()) {
    request.fail({.code = Errc::cancelled, .message = "cancelled"});
  } else if (requests_.get_in_use_count() > max_outstanding_calls) {
    request.fail({.code = Errc::busy,
                  .message = std::format("the client has reached its limit of {} outstanding calls",
                                         max_outstanding_calls)});
  } else if (const Slot slot = request.get_slot(); slot != Slot::none) {
    enqueue(slot == Slot::close ? close_waiters_ : modifying_waiters_, request);
  } else if (connection_ != nullptr && window.free_slot_count > 0 &&
             !window.has_queued_requests()) {
    request.send(*connection_);
  } else {
    enqueue(window.unsent, request);
  }
}

void RequestQueue::requeue(ClientRequest& request) {
  enqueue(windows_[request.get_call_class()].resends, request);
}

void RequestQueue::enqueue(List& list, ClientRequest& request) {
  request.mark_queued();
  list.push_back(request);
  send_queued_requests();
}

void RequestQueue::resume(const ConnectionParameters& connection) {
  connection_ = &connection;
  send_queued_requests();
}

void RequestQueue::release_slot(CallClass call_class) {
  Window& window = windows_[call_class];
  ++window.free_slot_count;
  if (window.has_queued_requests()) send_queued_requests();
}

void RequestQueue::release_tag(Slot slot, std::uint16_t tag) {
  tags_.release(slot, tag);
  if (has_tag_waiters()) send_queued_requests();
}

void RequestQueue::send_queued_requests() {
  assert(worker_.is_current());
  if (connection_ == nullptr) {
    on_connection_needed_();
    return;
  }
  if (std::exchange(is_draining_, true)) return;
  while (connection_ != nullptr) {
    ClientRequest* const request = pop_sendable_request();
    if (request == nullptr) break;
    request->send(*connection_);
  }
  is_draining_ = false;
}

ClientRequest* RequestQueue::pop_sendable_request() {
  for (Window& window : windows_.values) {
    if (window.free_slot_count > 0 && window.has_queued_requests()) {
      return base::pop(window.resends.empty() ? window.unsent : window.resends);
    }
  }
  if (!close_waiters_.empty() && tags_.is_available(Slot::close)) return base::pop(close_waiters_);
  return tags_.is_available(Slot::modifying) ? base::pop(modifying_waiters_) : nullptr;
}

void RequestQueue::fail_queued_requests(const Error& error) {
  for_each_queued([&error](ClientRequest& request) { request.fail(error); });
}

Xid RequestQueue::allocate_xid() {
  if (next_xid_ == xid_batch_end_) {
    next_xid_ = reserve_xid_batch();
    xid_batch_end_ = next_xid_ + xid_batch_size;
  }
  return std::exchange(next_xid_, next_xid_ + xid_step);
}

Xid RequestQueue::assign_xid(ClientRequest& request) {
  unreplied_.push_back(request);
  return allocate_xid();
}

void RequestQueue::recycle(ClientRequest& request) {
  requests_.release(request);
  if (on_idle_) notify_if_idle();
}

Task<> RequestQueue::wait_until_idle() {
  assert(!on_idle_);
  std::ignore = co_await pending<void>([this](Completion<void> on_complete) {
    on_idle_ = std::move(on_complete);
    notify_if_idle();
  });
}

void RequestQueue::notify_if_idle() {
  if (requests_.get_in_use_count() > 0) return;
  assert(unreplied_.empty() && !has_queued_requests());
  worker_.post([on_complete = std::move(on_idle_)]() mutable { on_complete({}); });
}

}  // namespace ulnet::rpc
