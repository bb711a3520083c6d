// Loop invariants: ready work is never starved, and jobs sent to the loop are never lost.
#include "runtime/loop.hpp"

#include <sys/eventfd.h>

#include <ctime>
#include <deque>
#include <functional>
#include <thread>
#include <ulnet/pending.hpp>

#include "runtime/log.hpp"
#include "support/manual_clock.hpp"
#include "support/nodes.hpp"

namespace ulnet::runtime {
namespace {

using namespace std::chrono_literals;

/// A job and a timer that count their runs and then call `on_run`.
struct CountingJob {
  void run() {
    ++run_count;
    if (on_run) on_run();
  }

  std::size_t run_count = 0;
  std::function<void()> on_run;
  Job job{Delegate::bind<&CountingJob::run>(this)};
  Timer timer{Delegate::bind<&CountingJob::run>(this)};
};

/// An eventfd that yields one input per notify().
class EventSource final : public Watcher {
 public:
  explicit EventSource(Loop& loop) : watch(loop, *this) { EXPECT_TRUE(set_events(EPOLLIN)); }
  bool set_events(std::uint32_t events) { return watch.set(descriptor_.get(), events); }
  void notify(std::uint64_t count = 1) { eventfd_write(descriptor_.get(), count); }

 private:
  void on_ready(std::uint32_t /*events*/) override { poll(); }
  bool poll() override {
    eventfd_t value = 0;
    if (eventfd_read(descriptor_.get(), &value) != 0) return false;
    watch.expect_input();
    if (on_input) on_input();
    ++input_count;
    return true;
  }

  Descriptor descriptor_{eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE)};

 public:
  Watch watch;
  std::atomic<std::size_t> input_count{0};
  std::function<void()> on_input;
};

class SteppedLoop : public testing::Test {
 protected:
  void step(std::size_t turn_count = 1) const {
    while (turn_count-- > 0) loop->step();
  }

  test::ManualClock clock;
  std::unique_ptr<Loop> loop = test::require_value(Loop::create(clock, {}));
};

TEST_F(SteppedLoop, SelfDeferringJobDoesNotStarveTimersOrIo) {
  CountingJob endless_job;
  endless_job.on_run = [&] { loop->defer(endless_job.job); };
  loop->defer(endless_job.job);
  step(3);

  CountingJob timer_job;
  CountingJob output;
  EventSource source(*loop);
  loop->arm(timer_job.timer, 1ms);
  loop->defer_to_end_of_turn(output.job);
  source.notify();
  clock.time += 1ms;
  endless_job.run_count = 0;
  step();
  EXPECT_EQ(timer_job.run_count + output.run_count + source.input_count, 3U);
  EXPECT_THAT(endless_job.run_count, testing::AllOf(testing::Gt(0U), testing::Lt(1000U)));
}

TEST_F(SteppedLoop, LimitsTimersAndJobsPerTurn) {
  std::deque<CountingJob> timers(5000);
  std::size_t fired_count = 0;
  std::size_t delivered_count = 0;
  for (CountingJob& job : timers) {
    job.on_run = [&] { ++fired_count; };
    loop->arm(job.timer, 1ms);
    loop->post([&] { ++delivered_count; });
  }
  clock.time += 1ms;
  step();
  EXPECT_LT(std::max(fired_count, delivered_count), 1000U);
  step(10);
  EXPECT_EQ(fired_count, 5000U);
  EXPECT_EQ(delivered_count, 5000U);
  EXPECT_FALSE(loop->step());
}

TEST_F(SteppedLoop, RunsEndOfTurnJobOnceAfterOtherJobs) {
  CountingJob output;
  CountingJob first;
  CountingJob second;
  first.on_run = [&] {
    loop->defer_to_end_of_turn(output.job);
    loop->defer(second.job);
  };
  second.on_run = [&] { loop->defer_to_end_of_turn(output.job); };
  output.on_run = [&] { EXPECT_EQ(second.run_count, 1U); };
  loop->defer(first.job);
  step();
  EXPECT_EQ(output.run_count, 1U);
}

TEST_F(SteppedLoop, ExtendsJobBudgetPerPendingWriteWithinTimeLimit) {
  std::deque<CountingJob> outputs(2000);
  CountingJob sender;
  Duration job_duration{};
  sender.on_run = [&] {
    clock.time += job_duration;
    loop->defer_to_end_of_turn(outputs[sender.run_count % outputs.size()].job);
    loop->defer(sender.job);
  };
  loop->defer(sender.job);
  step();
  EXPECT_THAT(outputs, testing::Each(testing::Field(&CountingJob::run_count, 1U)));
  EXPECT_THAT(sender.run_count / outputs.size(), testing::AllOf(testing::Gt(4U), testing::Lt(16U)));

  job_duration = 10us;
  sender.run_count = 0;
  step();
  EXPECT_LT(sender.run_count, 1000U) << "slow jobs must not lengthen the turn";
}

/// Each message produces output and wakes the sending thread, which sends the next after
/// `send_interval`.
class BlockingSender : public SteppedLoop {
 protected:
  void SetUp() override {
    message.on_run = [this] {
      loop->defer_to_end_of_turn(output.job);
      Signal().raise();
      clock.time += send_interval;
      if (message.run_count < 100) std::thread([this] { loop->send(message.job); }).join();
    };
    loop->defer(message.job);
  }

  CountingJob message;
  CountingJob output;
  Duration send_interval = 10us;
};

TEST_F(BlockingSender, CoalescesWritesOfBackToBackSends) {
  step(5);
  EXPECT_EQ(message.run_count, 5U);
  while (message.run_count < 100) {
    const Instant start_time = clock.time;
    step();
    EXPECT_LE(clock.time - start_time, SendCoalescer::max_output_delay + send_interval);
    EXPECT_FALSE(output.job.is_linked());
  }
  EXPECT_LT(output.run_count, 25U);
}

TEST_F(BlockingSender, DoesNotCoalesceInfrequentSends) {
  send_interval = 1ms;
  step(50);
  EXPECT_EQ(message.run_count, 50U);
}

TEST_F(BlockingSender, DoesNotCoalesceWhenInputArrivesBetweenSends) {
  EventSource replies(*loop);
  replies.notify(50);
  step(50);
  EXPECT_EQ(message.run_count, 50U);
}

TEST_F(SteppedLoop, TimerNeverFiresEarlyAndMaxDelayDoesNotOverflow) {
  CountingJob short_timer;
  CountingJob long_timer;
  loop->arm(short_timer.timer, 1500us);
  loop->arm(long_timer.timer, Duration::max());
  EXPECT_EQ(loop->get_next_expiry(), clock.time + 2ms);
  clock.time += 1499us;
  step();
  EXPECT_EQ(short_timer.run_count, 0U);
  clock.time += std::chrono::years(50);
  step();
  EXPECT_EQ(short_timer.run_count, 1U);
  EXPECT_EQ(long_timer.run_count, 0U);
}

TEST_F(SteppedLoop, StoppedWatchGetsNoEventFromCurrentBatch) {
  EventSource first(*loop);
  EventSource second(*loop);
  first.on_input = [&] { second.watch.stop(); };
  second.on_input = [&] { first.watch.stop(); };
  first.notify();
  second.notify();
  step(10);
  EXPECT_EQ(first.input_count + second.input_count, 1U);
}

TEST_F(SteppedLoop, DirectPollingDoesNotStarveOtherDescriptors) {
  EventSource busy(*loop);
  EventSource idle(*loop);
  busy.notify(1'000'000);
  for (std::size_t round = 1; round <= 3; ++round) {
    step(1000);
    idle.notify();
    step(40);
    EXPECT_EQ(idle.input_count, round);
  }
  EXPECT_GE(busy.input_count, 3000U);
}

TEST_F(SteppedLoop, DirectlyPolledWatchCanChangeEventsAndStop) {
  EventSource source(*loop);
  source.notify(100);
  step(200);
  ASSERT_EQ(source.input_count, 100U);

  EXPECT_TRUE(source.set_events(EPOLLIN | EPOLLRDHUP));
  EXPECT_TRUE(source.set_events(EPOLLIN));
  source.notify(100);
  step(200);
  EXPECT_EQ(source.input_count, 200U);

  source.watch.stop();
  source.notify();
  EventSource next_source(*loop);
  next_source.notify();
  step();
  EXPECT_EQ(source.input_count, 200U);
  EXPECT_EQ(next_source.input_count, 1U);
}

TEST_F(SteppedLoop, LogIsRateLimitedAndReportsSuppressedLines) {
  std::vector<std::string> lines;
  const LogHandler handler = [&](LogLevel, std::string_view line) { lines.emplace_back(line); };
  Log log(*loop, handler);
  for (int line = 0; line < 80; ++line) log.info("repeated line");
  clock.time += 10s;
  step();
  log.warning("next period");
  ASSERT_EQ(lines.size(), 52U);
  EXPECT_EQ(lines[50], "suppressed 30 log lines in the last 10 s");
  EXPECT_EQ(lines[51], "next period");
}

TEST_F(SteppedLoop, InfoLinesDoNotDisplaceWarnings) {
  std::vector<std::string> warnings;
  const LogHandler handler = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warnings.emplace_back(line);
  };
  Log log(*loop, handler);
  for (int line = 0; line < 80; ++line) log.info("repeated line");
  log.warning("rare line");
  clock.time += 10s;
  step();
  EXPECT_EQ(warnings, std::vector<std::string>{"rare line"});
}

/// A loop on its own thread, with a short spin budget so that it sleeps often.
class RunningLoop : public testing::Test {
 protected:
  void TearDown() override {
    loop->post([this] { loop->stop(); });
  }

  void run_on_loop(const std::function<void()>& function) const {
    Signal done;
    loop->post([&] {
      function();
      done.raise();
    });
    done.wait();
  }

  Clock clock;
  std::unique_ptr<Loop> loop = test::require_value(Loop::create(clock, 20us));
  EventSource source{*loop};
  std::jthread thread{[this] { loop->run(); }};
};

void spin_for(Duration time) {
  const Instant end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) {
  }
}

TEST_F(RunningLoop, DoesNotMissJobPostedWhileEnteringSleep) {
  int run_count = 0;
  for (int round = 0; round < 1000; ++round) {
    spin_for(round * 50ns);
    run_on_loop([&] { ++run_count; });
  }
  EXPECT_EQ(run_count, 1000);
}

TEST_F(RunningLoop, WakesOnInputAfterDirectPolling) {
  for (std::size_t round = 1; round <= 20; ++round) {
    source.notify(1000);
    ASSERT_TRUE(test::wait_until([&] { return source.input_count == round * 1000; }));
    std::this_thread::sleep_for(1ms);
  }
}

TEST_F(RunningLoop, UsesNoCpuWhenIdle) {
  const auto get_cpu_time = [this] {
    timespec time{};
    run_on_loop([&] { clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time); });
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
  };
  source.notify(1000);
  ASSERT_TRUE(test::wait_until([&] { return source.input_count == 1000; }));
  const Duration before = get_cpu_time();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(get_cpu_time() - before, 10ms);
}

}  // namespace
}  // namespace ulnet::runtime
