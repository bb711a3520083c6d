// The utilities in src/base.
#include <gmock/gmock.h>

#include <array>
#include <csignal>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/backoff.hpp"
#include "base/check.hpp"
#include "base/counter.hpp"
#include "base/object_cache.hpp"
#include "base/pool.hpp"
#include "base/request_buffer_pool.hpp"
#include "base/signal_blocker.hpp"
#include "base/stop_subscription.hpp"
#include "base/text.hpp"
#include "support/nodes.hpp"

namespace ulnet::base {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(Backoff, DoublesUpToMaxDelayWithoutOverflow) {
  EXPECT_EQ(get_backoff_delay(0, 4ms, 5s), 4ms);
  EXPECT_EQ(get_backoff_delay(10, 4ms, 5s), 4096ms);
  for (const unsigned retry_count : {11U, 50U, 63U, 64U, ~0U}) {
    EXPECT_EQ(get_backoff_delay(retry_count, 4ms, 5s), 5s) << retry_count;
  }
  EXPECT_EQ(get_backoff_delay(0, 2s, 1s), 1s);
}

TEST(Text, ToPrintableReplacesControlNonAsciiAndForbiddenBytes) {
  EXPECT_EQ(to_printable("a \"b\"~\n\x7f\xff"), "a \"b\"~???");
  EXPECT_EQ(to_printable("a \"b\"", "\""), "a ?b?");
}

TEST(Text, JoinSeparatesElements) {
  EXPECT_EQ(join(std::vector{1, 2, 3}, ", "), "1, 2, 3");
  EXPECT_EQ(join(std::vector<int>{}, ", "), "");
}

TEST(Text, ToSecondsKeepsFraction) { EXPECT_DOUBLE_EQ(to_seconds(1500ms), 1.5); }

TEST(Counter, WrapsAtWidthOfValueType) {
  BasicCounter<std::uint32_t> counter;
  counter.add(0xffffffff);
  counter.add(3);
  counter.subtract(1);
  EXPECT_EQ(counter.read(), 1U);
}

TEST(CheckDeathTest, AbortsWithLocationAndExpectation) {
  check(true, "true is true");
  EXPECT_DEATH(check(false, "count is 0"), "base_test.cpp:[0-9]+: expected that count is 0");
  EXPECT_DEBUG_DEATH(debug_check(false, "count is 1"), "expected that count is 1");
}

TEST(Pool, DestroysRecycledObjectsAndReusesMemoryUpToLimit) {
  const auto shared = std::make_shared<int>();
  Pool<std::shared_ptr<int>> pool(2);
  const std::array objects{&pool.make(shared), &pool.make(shared), &pool.make(shared)};
  EXPECT_EQ(pool.get_live_count(), 3U);
  EXPECT_EQ(shared.use_count(), 4);
  for (auto* object : objects) pool.recycle(*object);
  EXPECT_EQ(pool.get_live_count(), 0U);
  EXPECT_EQ(shared.use_count(), 1);

  const std::array reused{&pool.make(), &pool.make()};
  EXPECT_THAT(reused, testing::UnorderedElementsAre(objects[0], objects[1]));
  for (auto* object : reused) pool.recycle(*object);
}

TEST(ObjectCache, ReusesObjectsIntactAndDestroysThoseOverLimit) {
  const auto shared = std::make_shared<int>();
  ObjectCache<std::shared_ptr<int>> cache(1);
  auto& first = cache.acquire(shared);
  auto& second = cache.acquire(shared);
  EXPECT_EQ(cache.get_in_use_count(), 2U);
  cache.release(first);
  cache.release(second);
  EXPECT_EQ(cache.get_in_use_count(), 0U);
  EXPECT_EQ(shared.use_count(), 2);

  auto& reused = cache.acquire(nullptr);
  EXPECT_EQ(reused, shared);
  cache.release(reused);
}

bool is_signal_blocked(int signal_number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal_number) == 1;
}

TEST(SignalBlocker, BlocksAsynchronousSignalsInNewThreadsAndRestoresMask) {
  const bool was_blocked = is_signal_blocked(SIGTERM);
  {
    const SignalBlocker blocker;
    const std::jthread thread([] {
      EXPECT_TRUE(is_signal_blocked(SIGTERM));
      EXPECT_FALSE(is_signal_blocked(SIGSEGV));
      EXPECT_FALSE(is_signal_blocked(stack_signal));
    });
  }
  EXPECT_EQ(is_signal_blocked(SIGTERM), was_blocked);
}

struct Subscriber {
  void on_stop() { ++stop_count; }

  int stop_count = 0;
  StopSubscription<Subscriber, &Subscriber::on_stop> subscription;
};

TEST(StopSubscription, IgnoresNullAndUnstoppableTokens) {
  Subscriber subscriber;
  const std::stop_token unstoppable;
  EXPECT_FALSE(subscriber.subscription.subscribe(nullptr, subscriber));
  EXPECT_FALSE(subscriber.subscription.subscribe(&unstoppable, subscriber));
  EXPECT_FALSE(subscriber.subscription.unsubscribe());
}

TEST(StopSubscription, FiresImmediatelyIfAlreadyStoppedAndIsReusable) {
  Subscriber subscriber;
  std::stop_source source;
  std::stop_token token = source.get_token();
  source.request_stop();
  EXPECT_TRUE(subscriber.subscription.subscribe(&token, subscriber));
  EXPECT_EQ(subscriber.stop_count, 1);
  EXPECT_FALSE(subscriber.subscription.unsubscribe());

  source = {};
  token = source.get_token();
  EXPECT_TRUE(subscriber.subscription.subscribe(&token, subscriber));
  EXPECT_TRUE(subscriber.subscription.unsubscribe());
  source.request_stop();
  EXPECT_EQ(subscriber.stop_count, 1);
}

TEST(StopSubscription, ExactlyOneOfStopAndUnsubscribeWinsRace) {
  for (int round = 0; round < 200; ++round) {
    Subscriber subscriber;
    std::stop_source source;
    const std::stop_token token = source.get_token();
    subscriber.subscription.subscribe(&token, subscriber);
    const std::jthread requester([&] { source.request_stop(); });
    if (round % 2 == 0) std::this_thread::yield();
    const bool was_withdrawn = subscriber.subscription.unsubscribe();
    EXPECT_EQ(subscriber.stop_count, was_withdrawn ? 0 : 1);
  }
}

/// A pool with two buffers of two requests each, on a node that sends to itself.
class RequestBufferPoolTest : public testing::Test {
 protected:
  static constexpr Portal portal = 20;
  static constexpr RequestBufferPool::Options default_options{
      .portal = portal, .buffer_count = 2, .buffer_bytes = 8, .max_request_bytes = 4};

  void TearDown() override {
    worker.call([this] { pool.reset(); });
  }

  Result<void> open_pool(const RequestBufferPool::Options& options) {
    return worker.call([&] {
      pool.emplace(worker, options, [this](const Event&, std::span<const std::byte> request) {
        requests.emplace_back(reinterpret_cast<const char*>(request.data()), request.size());
        if (requests.back() == "stop") pool->close();
      });
      return pool->open();
    });
  }

  /// Returns true if the request was acknowledged within `timeout`.
  bool send_request(std::string_view text, Duration timeout = 30s) {
    const Remote remote{.peer = Nid::loopback(), .portal = portal, .match_bits = ++match_bits};
    return worker.put(remote, std::as_bytes(std::span(text)), {.ack = true, .timeout = timeout})
        .wait()
        .has_value();
  }

  std::vector<std::string> get_requests() {
    return worker.call([this] { return requests; });
  }

  Node node = test::start_node({});
  Worker& worker = node.worker();
  std::optional<RequestBufferPool> pool;
  std::vector<std::string> requests;
  std::uint64_t match_bits = 0;
};

TEST_F(RequestBufferPoolTest, RepostsFullBuffers) {
  ASSERT_TRUE(open_pool(default_options));
  std::vector<std::string> expected;
  for (int number = 1000; number < 1020; ++number) {
    ASSERT_TRUE(send_request(expected.emplace_back(std::to_string(number))));
  }
  EXPECT_EQ(get_requests(), expected);
}

TEST_F(RequestBufferPoolTest, TruncatesOversizedRequestOnlyIfConfigured) {
  auto options = default_options;
  ASSERT_TRUE(open_pool(options));
  EXPECT_FALSE(send_request("dropped", 20ms));
  options.truncate = true;
  ASSERT_TRUE(open_pool(options));
  EXPECT_TRUE(send_request("truncated"));
  EXPECT_THAT(get_requests(), ElementsAre("trun"));
}

TEST_F(RequestBufferPoolTest, DoesNotRepostAfterHandlerCloses) {
  ASSERT_TRUE(open_pool(default_options));
  EXPECT_TRUE(send_request("1234"));
  EXPECT_TRUE(send_request("stop"));  // Fills the first buffer.
  EXPECT_FALSE(send_request("late", 20ms));
  EXPECT_THAT(get_requests(), ElementsAre("1234", "stop"));
}

TEST_F(RequestBufferPoolTest, OpenReportsInvalidOptions) {
  auto options = default_options;
  options.max_request_bytes = options.buffer_bytes + 1;
  EXPECT_TRUE(test::has_error(open_pool(options), Errc::invalid_argument, "max_size"));
}

}  // namespace
}  // namespace ulnet::base
