#pragma once

#include <stop_token>
#include <ulnet/operations.hpp>

#include "base/list.hpp"
#include "base/pool.hpp"
#include "base/stop_subscription.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

/// One call of Worker::sleep(). It recycles itself after its completion has run.
class Sleep : public base::Hook<>, base::Immovable {
 public:
  /// The containers of one worker's sleeps. Each Sleep adds and removes itself.
  struct Table {
    base::Pool<Sleep> pool;
    base::List<Sleep> unfinished;
  };

  /// Call only through `table.pool`.
  Sleep(runtime::Loop& loop, Table& table, Completion<void> on_complete);

  void start(Duration delay, const std::stop_token* stop);
  /// Schedules the completion with `result`. Does nothing if the sleep has already finished.
  void finish(Result<void> result);

 private:
  void on_timeout() { finish({}); }
  /// Runs on the thread that requests the stop.
  void post_cancellation() { loop_.send(cancellation_job_); }
  void on_cancel();
  void invoke_completion();
  void release_reference();

  runtime::Loop& loop_;
  Table& table_;
  Completion<void> on_complete_;
  Result<void> result_;
  /// One reference each for the completion and the stop subscription.
  unsigned reference_count_ = 1;
  bool finished_ = false;
  runtime::Timer timer_{runtime::Delegate::bind<&Sleep::on_timeout>(this)};
  runtime::Job completion_job_{runtime::Delegate::bind<&Sleep::invoke_completion>(this)};
  runtime::Job cancellation_job_{runtime::Delegate::bind<&Sleep::on_cancel>(this)};
  base::StopSubscription<Sleep, &Sleep::post_cancellation> stop_subscription_;
};

}  // namespace ulnet::fabric
