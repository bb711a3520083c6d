#include "lustre/lov/mirror_failover.hpp"

#include "base/backoff.hpp"

namespace ulnet::lustre::lov {
namespace {

constexpr Duration first_check_interval = std::chrono::milliseconds(50);
constexpr Duration max_check_interval = std::chrono::seconds(1);
/// For a server that has gone silent, which its connection takes much longer to notice.
constexpr Duration first_attempt_timeout = std::chrono::seconds(10);

}  // namespace

MirrorFailover::MirrorFailover(TargetSet& targets, std::span<const Mirror> mirrors,
                               std::size_t first_index, std::stop_token stop)
    : worker_(targets.get_worker()),
      mirrors_(mirrors),
      first_index_(first_index),
      stop_(std::move(stop)),
      deadline_(worker_.now() + targets.get_options().timeout),
      timer_(worker_, [this] { check_attempt(); }) {}

bool MirrorFailover::start_attempt() {
  if (is_stopped_) return false;
  while (round_ == 0 && step_ < mirrors_.size() && mirrors_[get_index()].has_target_down()) {
    needs_another_round_ = true;
    ++step_;
  }
  if (step_ == mirrors_.size()) {
    if (!std::exchange(needs_another_round_, false)) return false;
    if (round_ > 0 && worker_.now() >= deadline_) return false;
    ++round_;
    step_ = 0;
  }
  attempt_start_ = worker_.now();
  attempt_stop_ = {};
  stop_forwarder_.emplace(stop_, StopForwarder{attempt_stop_});
  schedule_check();
  return true;
}

void MirrorFailover::record_failure(Error error) {
  timer_.cancel();
  ++step_;
  is_stopped_ = stop_.stop_requested();
  const bool was_interrupted = attempt_stop_.stop_requested();
  if (was_interrupted && !is_stopped_) {
    needs_another_round_ = true;
    error = {.code = Errc::timed_out, .message = "no mirror is available; " + error.message};
  }
  // The first mirror's error says the most, because the last mirrors are the stale ones.
  if (was_interrupted || step_ == 1 || error_.message.empty()) error_ = std::move(error);
}

void MirrorFailover::schedule_check() {
  timer_.start(base::get_backoff_delay(round_, first_check_interval, max_check_interval));
}

void MirrorFailover::check_attempt() {
  const Instant now = worker_.now();
  const Duration timeout = base::get_backoff_delay(round_, first_attempt_timeout, Duration::max());
  if (now >= deadline_ || now - attempt_start_ >= timeout ||
      mirrors_[get_index()].has_target_down()) {
    attempt_stop_.request_stop();
  } else {
    schedule_check();
  }
}

}  // namespace ulnet::lustre::lov
