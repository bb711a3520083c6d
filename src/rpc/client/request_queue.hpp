// The requests of one import. Allocates them and their XIDs, limits the number in flight, and
// queues the rest. Each CallClass has its own window, so no call waits for a slot that a call of
// another class holds. A call that needs a tag waits for that instead. Belongs to the import's
// worker.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <ulnet/task.hpp>

#include "base/list.hpp"
#include "base/object_cache.hpp"
#include "rpc/client/client_request.hpp"
#include "rpc/client/tag_table.hpp"

namespace ulnet::rpc {

class RequestQueue {
 public:
  /// The queue starts paused. While it is paused, queuing a request calls `on_connection_needed`.
  /// `import` is only passed on to the requests.
  RequestQueue(Import& import, Worker& worker, std::size_t max_in_flight,
               Callback<void()> on_connection_needed);

  /// Write the request's `message`, and then pass the request to submit() or begin() it.
  ClientRequest& create_request() { return requests_.acquire(import_); }
  /// Begins the call. Sends it if there is a connection and a free slot, and otherwise queues it.
  void submit(ClientRequest& request, RequestType type, const Method<>& method,
              const CallOptions& options, detail::ReplyHandler&& on_complete,
              const CallExtension* extension = nullptr);

  // For ImportConnection.

  /// Starts sending on `connection`, which must stay valid until pause().
  void resume(const ConnectionParameters& connection);
  void pause() { connection_ = nullptr; }
  [[nodiscard]] bool has_queued_requests() const {
    return std::ranges::any_of(windows_.values, &Window::has_queued_requests) || has_tag_waiters();
  }
  void set_tag_limit(std::size_t limit) { tags_.set_limit(limit); }
  void fail_queued_requests(const Error& error);
  /// Calls `function` for each queued request. `function` may fail that request.
  template <class Function>
  void for_each_queued(const Function& function) {
    for (Window& window : windows_.values) {
      for_each_in(window.resends, function);
      for_each_in(window.unsent, function);
    }
    for_each_in(close_waiters_, function);
    for_each_in(modifying_waiters_, function);
  }
  /// Calls `function` for each request that has an XID. `function` may fail or resend that request.
  template <class Function>
  void for_each_unreplied(const Function& function) {
    for_each_in(unreplied_, function);
  }
  /// Completes when all requests have been recycled. Allows one waiter at a time.
  Task<> wait_until_idle();

  // For ClientRequest.

  Xid allocate_xid();
  /// Allocates an XID for `request`, which then counts as unreplied until it unlinks itself.
  Xid assign_xid(ClientRequest& request);
  /// For a replay, which has its old XID. No call is sent until it has ended.
  void add_unreplied(ClientRequest& request) { unreplied_.push_back(request); }
  /// The value for Body::last_xid: the lowest unreplied XID minus 1.
  [[nodiscard]] Xid get_last_xid() const {
    assert(!unreplied_.empty());
    return unreplied_.front().get_xid() - 1;
  }
  void acquire_slot(CallClass call_class) { --windows_[call_class].free_slot_count; }
  void release_slot(CallClass call_class);
  std::uint16_t acquire_tag(Slot slot) { return tags_.acquire(slot); }
  void release_tag(Slot slot, std::uint16_t tag);
  void requeue(ClientRequest& request);
  void recycle(ClientRequest& request);

 private:
  using List = base::List<ClientRequest, QueuedTag>;

  struct Window {
    [[nodiscard]] bool has_queued_requests() const { return !resends.empty() || !unsent.empty(); }

    std::size_t free_slot_count = 0;
    /// Has priority over `unsent`.
    List resends;
    List unsent;
  };

  template <class Requests, class Function>
  static void for_each_in(Requests& requests, const Function& function) {
    for (auto next = requests.begin(); next != requests.end();) function(*next++);
  }

  [[nodiscard]] bool has_tag_waiters() const {
    return !close_waiters_.empty() || !modifying_waiters_.empty();
  }
  /// Returns null if no queued request has a free slot.
  ClientRequest* pop_sendable_request();
  void enqueue(List& list, ClientRequest& request);
  void send_queued_requests();
  void notify_if_idle();

  Import& import_;
  Worker& worker_;
  Callback<void()> on_connection_needed_;
  /// Null while paused.
  const ConnectionParameters* connection_ = nullptr;

  base::ObjectCache<ClientRequest> requests_;
  PerCallClass<Window> windows_;
  TagTable tags_;
  /// Have priority over `modifying_waiters_`, which bounds the number of open handles.
  List close_waiters_;
  List modifying_waiters_;
  /// The requests that have an XID, in XID order.
  base::List<ClientRequest, UnrepliedTag> unreplied_;
  /// send_queued_requests() is running. A send that fails at once calls it again.
  bool is_draining_ = false;
  Xid next_xid_ = 0;
  Xid xid_batch_end_ = 0;
  Completion<void> on_idle_;
};

}  // namespace ulnet::rpc
