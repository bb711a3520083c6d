#include "fabric/sleep.hpp"

#include <cassert>
#include <utility>

#include "fabric/errors.hpp"

namespace ulnet::fabric {

Sleep::Sleep(runtime::Loop& loop, Table& table, Completion<void> on_complete)
    : loop_(loop), table_(table), on_complete_(std::move(on_complete)) {
  table_.unfinished.push_back(*this);
}

void Sleep::start(Duration delay, const std::stop_token* stop) {
  assert(loop_.is_current() && !finished_);
  loop_.arm(timer_, delay);
  if (stop_subscription_.subscribe(stop, *this)) ++reference_count_;
}

void Sleep::finish(Result<void> result) {
  assert(loop_.is_current());
  if (std::exchange(finished_, true)) return;
  result_ = std::move(result);
  timer_.cancel();
  unlink();
  if (stop_subscription_.unsubscribe()) --reference_count_;
  loop_.defer(completion_job_);
}

void Sleep::on_cancel() {
  finish(fail(make_cancelled_error()));
  release_reference();
}

void Sleep::invoke_completion() {
  if (on_complete_) on_complete_(std::move(result_));
  on_complete_.reset();
  release_reference();
}

void Sleep::release_reference() {
  assert(finished_ && reference_count_ > 0);
  if (--reference_count_ == 0) table_.pool.recycle(*this);
}

}  // namespace ulnet::fabric
