// TimerWheel, Mailbox, SpinBudget and Histogram.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <deque>
#include <thread>
#include <ulnet/histogram.hpp>
#include <vector>

#include "runtime/mailbox.hpp"
#include "runtime/spin_budget.hpp"
#include "runtime/timer_wheel.hpp"
#include "support/seeds.hpp"

namespace ulnet::runtime {
namespace {

using test::Random;

/// A timer wheel, with the expected expiry of each timer as a reference model.
class TimerWheelModel {
 public:
  explicit TimerWheelModel(Random& random) : random_(random) {
    while (timers_.size() < 40) timers_.emplace_back(*this);
  }

  void step() {
    arm_or_cancel_timer();
    const std::optional<Tick> next = wheel_.get_next_expiry();
    if (const auto earliest = get_earliest_expiry()) {
      ASSERT_LE(next.value_or(~Tick{0}), std::max(*earliest, now_))
          << "get_next_expiry() is later than the earliest timer";
    }
    if (random_.is_one_in(3)) advance(random_.is_one_in(2) && next ? *next : now_ + pick_delay());
  }

 private:
  struct ModelTimer {
    explicit ModelTimer(TimerWheelModel& owner) : model(owner) {}
    void on_expiry() { model.check_expiry(*this); }

    TimerWheelModel& model;
    std::optional<Tick> expiry;
    Timer timer{Delegate::bind<&ModelTimer::on_expiry>(this)};
  };

  /// Returns delays of all orders of magnitude, so that every level of the wheel is used.
  Tick pick_delay() {
    return random_.next_below(Tick{1} << random_.next_below(random_.is_one_in(9) ? 38 : 14));
  }

  void arm_or_cancel_timer() {
    ModelTimer& entry = random_.pick_element(timers_);
    EXPECT_EQ(entry.timer.is_armed(), entry.expiry.has_value());
    if (random_.is_one_in(5)) {
      entry.timer.cancel();
      entry.expiry.reset();
      return;
    }
    const Tick expiry = random_.is_one_in(10) ? now_ / 2 : now_ + pick_delay();
    wheel_.arm(entry.timer, expiry);
    entry.expiry = std::max(expiry, now_ + 1);
  }

  void advance(Tick time) {
    now_ = time;
    fired_count_ = 0;
    const std::size_t budget = 1 + random_.next_below(20);
    const std::size_t run_count = wheel_.advance(now_, budget);
    EXPECT_EQ(run_count, fired_count_);
    EXPECT_LE(run_count, budget);
    EXPECT_TRUE(run_count == budget || get_earliest_expiry().value_or(~Tick{0}) > now_)
        << "an expired timer did not fire";
  }

  void check_expiry(ModelTimer& entry) {
    ++fired_count_;
    EXPECT_LE(entry.expiry.value_or(~Tick{0}), now_) << "the timer fired early or after cancel()";
    EXPECT_EQ(entry.expiry, get_earliest_expiry()) << "the timer fired out of expiry order";
    entry.expiry.reset();
    if (random_.is_one_in(2)) arm_or_cancel_timer();
  }

  [[nodiscard]] std::optional<Tick> get_earliest_expiry() const {
    std::optional<Tick> earliest;
    for (const ModelTimer& entry : timers_) {
      if (entry.expiry && (!earliest || entry.expiry < earliest)) earliest = entry.expiry;
    }
    return earliest;
  }

  Random& random_;
  TimerWheel wheel_;
  std::deque<ModelTimer> timers_;
  Tick now_ = 0;
  std::size_t fired_count_ = 0;
};

TEST(TimerWheel, MatchesReferenceModel) {
  test::for_each_seed(100, [](Random& random) {
    TimerWheelModel model(random);
    for (int step = 0; step < 500 && !HasFailure(); ++step) model.step();
  });
}

/// Checks, when it runs, that all earlier jobs of the same sender have run.
struct SequencedJob {
  SequencedJob(std::size_t& sender_run_count, std::size_t sequence_number)
      : count(sender_run_count), number(sequence_number) {}
  void check_order() { EXPECT_EQ(count++, number); }

  std::size_t& count;
  std::size_t number;
  Job job{Delegate::bind<&SequencedJob::check_order>(this)};
};

TEST(Mailbox, DeliversEveryJobInPerSenderOrder) {
  constexpr std::size_t jobs_per_sender = 20'000;
  Mailbox mailbox;
  std::array<std::size_t, 3> run_counts{};
  std::array<std::deque<SequencedJob>, 3> jobs;
  std::array<std::jthread, 3> senders;
  for (std::size_t sender = 0; sender < senders.size(); ++sender) {
    senders[sender] = std::jthread([&, sender] {
      for (std::size_t number = 0; number < jobs_per_sender; ++number) {
        mailbox.push(jobs[sender].emplace_back(run_counts[sender], number).job);
      }
    });
  }
  base::List<Job> queue;
  while (std::ranges::min(run_counts) < jobs_per_sender) {
    mailbox.move_to(queue);
    // Run one job per iteration, so later jobs are appended to a non-empty queue.
    if (const Job* job = base::pop(queue)) job->run();
  }
  EXPECT_TRUE(mailbox.empty());
  EXPECT_TRUE(queue.empty());
}

TEST(Histogram, QuantilesAreWithinOnePercentOfExactValues) {
  EXPECT_EQ(Histogram().quantile(0.5), Duration::zero());
  test::for_each_seed(30, [](Random& random) {
    std::array<Histogram, 2> halves;
    std::vector<Duration> samples(256);
    for (Duration& sample : samples) {
      sample = Duration(random.next_below(std::uint64_t{1} << random.next_below(42)));
      random.pick_element(halves).record(sample);
    }
    halves[0] += halves[1];
    std::ranges::sort(samples);
    for (const std::size_t rank : {1U, 64U, 128U, 254U, 256U}) {
      const Duration exact = samples[rank - 1];
      const Duration actual = halves[0].quantile(static_cast<double>(rank) / 256);
      EXPECT_LE(std::chrono::abs(actual - exact).count(), exact.count() / 100);
    }
  });
}

TEST(SpinBudget, HalvesAfterLongIdleAndResetsAfterShortIdle) {
  constexpr Duration max_spin = std::chrono::microseconds(100);
  SpinBudget spin(max_spin);
  spin.record_wakeup(10 * max_spin);
  EXPECT_EQ(spin.get(), max_spin / 2);
  for (int count = 0; count < 20; ++count) spin.record_wakeup(10 * max_spin);
  EXPECT_EQ(spin.get(), Duration());
  spin.record_wakeup(max_spin);
  EXPECT_EQ(spin.get(), max_spin);
}

}  // namespace
}  // namespace ulnet::runtime
