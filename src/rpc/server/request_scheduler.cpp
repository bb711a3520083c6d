#include "rpc/server/request_scheduler.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace ulnet::rpc {

/// The last quarter of the slots is for clients that hold few, and the last sixteenth is not for
/// bulk calls.
bool RequestScheduler::has_slot_for(const Export& client, const Method<>& method) const {
  const std::size_t max_count = server_.options.max_running;
  const std::size_t free_count = max_count - slot_count_;
  if (free_count > max_count / 4) return true;
  const CallClass call_class = classify_method(method);
  const std::size_t reserved_count = call_class == CallClass::bulk ? max_count / 16 : 0;
  return free_count > reserved_count &&
         client.slot_counts[call_class] <= (free_count - reserved_count) / 8;
}

void RequestScheduler::submit(ServerRequest& request) {
  Export& client = request.get_export();
  ++slot_count_;
  ++client.slot_counts[request.get_call_class()];
  if (must_wait(client, request.get_method())) {
    request.mark_delayed();
    client.reply_backlog.push_back(request);
  } else {
    start_or_wait_for_pool(request);
  }
}

void RequestScheduler::start_or_wait_for_pool(ServerRequest& request) {
  Export& client = request.get_export();
  if (!request.runs_on_pool()) {
    request.run();
  } else if (request.get_call_class() != CallClass::bulk ||
             (client.pool_backlog.empty() && has_pool_thread_for(client))) {
    submit_to_pool(request);
  } else {
    client.pool_backlog.push_back(request);
  }
}

/// A bulk handler blocks its thread for as long as its client takes, so one thread is left for
/// other clients.
bool RequestScheduler::has_pool_thread_for(const Export& client) const {
  const std::size_t max_count = std::max<std::size_t>(server_.pool.get_max_bulk_count() - 1, 1);
  return client.pool_bulk_count < max_count && !client.may_have_exited;
}

void RequestScheduler::submit_to_pool(ServerRequest& request) {
  if (!std::exchange(is_batch_posted_, true)) {
    worker_.post([this] {
      is_batch_posted_ = false;
      server_.pool.submit(pool_batch_);
    });
  }
  ++pool_request_count_;
  if (request.get_call_class() == CallClass::bulk) ++request.get_export().pool_bulk_count;
  request.mark_running();
  pool_batch_[request.get_call_class()].push_back(request);
}

void RequestScheduler::release(ServerRequest& request) {
  assert(slot_count_ > 0);
  Export& client = request.get_export();
  --slot_count_;
  --client.slot_counts[request.get_call_class()];
  if (request.is_in_backlog()) {
    request.base::Hook<BacklogTag>::unlink();
  } else if (request.runs_on_pool()) {
    if (--pool_request_count_ == 0) pool_token_.reset();
    if (request.get_call_class() == CallClass::bulk) {
      --client.pool_bulk_count;
      resume(client);
    }
  }
}

void RequestScheduler::resume(Export& client) {
  if (client.reply_backlog.empty() && client.pool_backlog.empty()) return;
  if (std::exchange(client.is_resume_posted, true)) return;
  // The job precedes the dispatcher's destruction, which is posted once the backlogs are empty.
  worker_.post([this, resumed = boost::intrusive_ptr(&client)] {
    resumed->is_resume_posted = false;
    while (!resumed->pool_backlog.empty() && has_pool_thread_for(*resumed)) {
      submit_to_pool(*base::pop(resumed->pool_backlog));
    }
    while (!resumed->reply_backlog.empty() && reply_memory_.has_space_for(*resumed)) {
      start_or_wait_for_pool(*base::pop(resumed->reply_backlog));
    }
  });
}

void RequestScheduler::hold_while_pool_is_busy(std::shared_ptr<void> token) {
  if (pool_request_count_ > 0) pool_token_ = std::move(token);
}

}  // namespace ulnet::rpc
