#include "load_generator.hpp"

#include <tuple>
#include <utility>

namespace ulnet::bench {
namespace {

using Clock = std::chrono::steady_clock;

}  // namespace

LoadGenerator::LoadGenerator(Worker& worker, const Settings& settings, std::vector<Nid> peers)
    : worker_(worker),
      settings_(settings),
      peers_(std::move(peers)),
      remote_{.peer = peers_.front(),
              .portal = data_portal,
              .match_bits = settings.pattern == Pattern::pingpong ? echo_bits : data_bits,
              .whole_reply = true},
      sent_(settings),
      received_(settings) {
  sent_.fill();
  if (settings.pattern != Pattern::pingpong) return;
  echo_region_ =
      *worker.expose(received_.get_bytes(), {.portal = data_portal, .match_bits = echo_bits},
                     [this](const Event& echo) {
                       on_completed(Transferred{}, Instant(Duration(echo.header_data)));
                     });
}

Result<Measurement> LoadGenerator::run(Duration duration) {
  if (settings_.caller == CallerForm::callback) return worker_.run(run_with_callbacks(duration));
  measurement_ = {};
  const Instant deadline = Clock::now() + duration;
  if (settings_.caller == CallerForm::blocking) {
    run_blocking(deadline);
  } else {
    std::vector<Task<>> tasks;
    while (tasks.size() < settings_.window) tasks.push_back(run_operation_loop(deadline));
    worker_.run(when_all(std::move(tasks)));
  }
  return get_result();
}

void LoadGenerator::start_operation(Instant start_time, Completion<Transferred> done) {
  const std::uint64_t sequence_number = issued_count_++;
  remote_.offset = sent_.get_offset(sequence_number);
  if (peers_.size() > 1) remote_.peer = peers_[sequence_number % peers_.size()];
  if (settings_.pattern == Pattern::get) {
    worker_.get(remote_, received_.get_operation_buffers(sequence_number), {}, std::move(done));
  } else {
    const auto timestamp = static_cast<std::uint64_t>(start_time.time_since_epoch().count());
    worker_.put(remote_, sent_.get_operation_buffers(sequence_number),
                {.ack = settings_.ack, .header_data = timestamp}, std::move(done));
  }
}

Instant LoadGenerator::get_start_time() const {
  const bool has_round_trip = settings_.pattern != Pattern::put || settings_.ack;
  return has_round_trip && settings_.should_time(issued_count_) ? Clock::now() : Instant{};
}

void LoadGenerator::record_result(const Result<Transferred>& result, Instant start_time) {
  if (start_time != Instant{}) measurement_.round_trips.record(Clock::now() - start_time);
  ++measurement_.operation_count;
  if (!result && !error_) error_ = result.error();
}

Result<Measurement> LoadGenerator::get_result() const {
  if (error_) return fail(*error_);
  return measurement_;
}

/// One coroutine per operation in flight. `co_await worker.put(...)` uses the same awaitable.
Task<> LoadGenerator::run_operation_loop(Instant deadline) {
  while (worker_.now() < deadline && !error_) {
    const Instant start_time = get_start_time();
    record_result(co_await pending<Transferred>([&](Completion<Transferred> done) {
                    start_operation(start_time, std::move(done));
                  }),
                  start_time);
  }
}

/// A non-worker thread starts a window of operations and waits for all of them.
void LoadGenerator::run_blocking(Instant deadline) {
  while (Clock::now() < deadline && !error_) {
    Signal all_done;
    const Instant start_time = get_start_time();
    std::size_t remaining_count = settings_.window;
    for (std::size_t index = 0; index < settings_.window; ++index) {
      start_operation(start_time, [&, start_time](const Result<Transferred>& result) {
        record_result(result, start_time);
        if (--remaining_count == 0) all_done.raise();
      });
    }
    all_done.wait();
  }
}

Task<Result<Measurement>> LoadGenerator::run_with_callbacks(Duration duration) {
  std::ignore = co_await pending<void>([this, duration](Completion<void> done) {
    on_drained_ = std::move(done);
    measurement_ = {};
    is_expired_ = false;
    deadline_timer_.start(duration);
    for (in_flight_count_ = 0; in_flight_count_ < settings_.window; ++in_flight_count_) {
      issue_operation();
    }
    if (settings_.pattern == Pattern::put && !settings_.ack) probe_timer_.start({});
  });
  co_return get_result();
}

void LoadGenerator::issue_operation() {
  const Instant start_time = get_start_time();
  start_operation(start_time, [this, start_time](const Result<Transferred>& result) {
    if (!result || settings_.pattern != Pattern::pingpong) on_completed(result, start_time);
  });
}

void LoadGenerator::on_completed(const Result<Transferred>& result, Instant start_time) {
  record_result(result, start_time);
  if (is_expired_ || error_) {
    release_window_slot();
  } else {
    issue_operation();
  }
}

void LoadGenerator::send_probe() {
  ++in_flight_count_;
  worker_.put({.peer = remote_.peer, .portal = data_portal, .match_bits = probe_bits}, {},
              {.ack = true}, [this, start_time = Clock::now()](const Result<Transferred>& result) {
                if (result) measurement_.round_trips.record(Clock::now() - start_time);
                if (!is_expired_ && !error_) probe_timer_.start(std::chrono::milliseconds(1));
                release_window_slot();
              });
}

void LoadGenerator::release_window_slot() {
  if (--in_flight_count_ > 0) return;
  deadline_timer_.cancel();
  probe_timer_.cancel();
  std::exchange(on_drained_, {})({});
}

bool LoadGenerator::is_intact() const {
  return settings_.pattern == Pattern::put || received_.is_intact(issued_count_);
}

}  // namespace ulnet::bench
