// Tests of callbacks, coroutines and timers on a worker, and of their allocations.
#include <array>
#include <cstdlib>
#include <new>

#include "node/fixture.hpp"

// The sanitizers replace operator new.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool counting_allocations = false;
#else
constexpr bool counting_allocations = true;
#define ULNET_COUNT_ALLOCATIONS
#endif

namespace {
std::atomic<std::size_t>& get_allocation_counter() {
  static std::atomic<std::size_t> count{0};
  return count;
}
}  // namespace

#ifdef ULNET_COUNT_ALLOCATIONS
// NOLINTBEGIN(*-no-malloc, readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size) {
  ++get_allocation_counter();
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, readability-inconsistent-declaration-parameter-name)
#endif

namespace ulnet::test {
namespace {

using TransportAsyncApi = TwoWorkerNodes;

Task<Result<Bytes>> put_then_get(Worker& writer, Worker& reader, Remote remote, Bytes data) {
  const auto put = co_await writer.put(remote, data, {.ack = true});
  if (!put) co_return fail(put.error());
  EXPECT_TRUE(writer.is_current());
  Bytes read_back(data.size());
  const auto get_result = co_await reader.get(remote, read_back);
  if (!get_result) co_return fail(get_result.error());
  EXPECT_TRUE(reader.is_current());
  co_return read_back;
}

TEST_P(TransportAsyncApi, CoroutineResumesOnWorkerOfAwaitedOperation) {
  Bytes memory(5000);
  const Region region = expose(memory, {.allow = put_and_get});
  Worker& first = client.worker(0);
  EXPECT_EQ(require_value(first.run(
                put_then_get(first, client.worker(1), make_remote(), make_pattern(5000)))),
            make_pattern(5000));
  EXPECT_TRUE(has_error(first.run(put_then_get(first, first, {}, {})), Errc::invalid_argument));
}

TEST_P(TransportAsyncApi, ACallbackRunsOnItsWorkerAndNeverInsideTheCallThatStartedIt) {
  require_value(client.worker().ping(server_nid).wait());
  Worker& worker = client.worker_for(server_nid);
  bool starting = false;
  std::atomic<int> completed_count{0};
  const auto on_complete = [&](const Result<Transferred>&) {
    EXPECT_TRUE(worker.is_current());
    EXPECT_FALSE(starting);
    ++completed_count;
  };
  worker.call([&] {
    starting = true;
    worker.put(make_remote(), {}, {}, on_complete);
    worker.put({}, {}, {}, on_complete);
    starting = false;
  });
  EXPECT_TRUE(wait_until([&] { return completed_count == 2; }));
}

/// Repeatedly writes and reads a region, using only callbacks.
class TransferLoop {
 public:
  TransferLoop(Worker& worker, const Remote& remote, std::size_t size)
      : worker_(worker), remote_(remote), bytes_(size) {}

  /// Returns the number of allocations in the whole process during the run.
  std::size_t run(std::size_t operation_count) {
    Signal finished;
    finished_ = &finished;
    remaining_count_ = operation_count;
    worker_.post([this] {
      allocation_count_ = get_allocation_counter();
      start_next();
    });
    finished.wait();
    return allocation_count_;
  }

 private:
  void start_next() {
    const auto on_complete = [this](const Result<Transferred>& result) {
      EXPECT_TRUE(result);
      start_next();
    };
    if (--remaining_count_ == 0) {
      allocation_count_ = get_allocation_counter() - allocation_count_;
      finished_->raise();
    } else if (remaining_count_ % 3 == 0) {
      worker_.get(remote_, bytes_, {}, on_complete);
    } else {
      worker_.put(remote_, bytes_, {.ack = remaining_count_ % 3 == 1}, on_complete);
    }
  }

  Worker& worker_;
  Remote remote_;
  Bytes bytes_;
  Signal* finished_ = nullptr;
  std::size_t remaining_count_ = 0;
  std::size_t allocation_count_ = 0;
};

TEST_P(TransportAsyncApi, TheSteadyStateAllocatesNothing) {
  if (!counting_allocations) GTEST_SKIP() << "a sanitizer has replaced operator new";
  Bytes memory(100'000);
  const Region region = expose(memory, {.allow = put_and_get}, [](const Event&) {});
  for (const std::size_t size : {64U, 4096U, 100'000U}) {
    for (const std::size_t worker : {0U, 1U}) {
      // Pools grow at each new peak, which depends on timing, so one allocation-free run suffices.
      TransferLoop transfer_loop(client.worker(worker), make_remote(), size);
      EXPECT_TRUE(wait_until([&] { return transfer_loop.run(300) == 0; })) << size;
    }
  }
  EXPECT_GT(get_allocation_counter(), 0U);
}

class Workers : public testing::Test {
 protected:
  const Node node = start_node({.workers = 2});
  Worker& worker = node.worker();
};

TEST_F(Workers, SleepWaitsForDurationUnlessCancelled) {
  const auto get_time = [&] { return worker.call([&] { return worker.now(); }); };
  const Instant start_time = get_time();
  require_value(worker.sleep(20ms).wait());
  EXPECT_GE(get_time() - start_time, 20ms);

  std::stop_source source;
  const std::stop_token token = source.get_token();
  AsyncResult<void> sleep;
  worker.sleep(Duration::max(), &token, sleep.make_completion());
  require_value(worker.sleep(2ms).wait());
  source.request_stop();
  EXPECT_TRUE(has_error(sleep.get(), Errc::cancelled));
}

TEST_F(Workers, ATimerFiresOnceForItsLastStartAndNotIfCancelled) {
  int fire_count = 0;
  Timer restarted(worker, [&] { ++fire_count; });
  Timer cancelled(worker, [] { ADD_FAILURE(); });
  worker.call([&] {
    restarted.start(1h);
    restarted.start(1ms);
    cancelled.start(1ms);
    cancelled.cancel();
    EXPECT_TRUE(restarted.running());
  });
  require_value(worker.sleep(10ms).wait());
  EXPECT_EQ(fire_count, 1);
  EXPECT_FALSE(restarted.running());
}

Task<> sleep_and_count(Worker& worker, Duration delay, std::atomic<int>& sleep_count) {
  const auto result = co_await worker.sleep(delay);
  if (result) ++sleep_count;
}

TEST_F(Workers, WhenAllCompletesAfterTasksOnAnyWorker) {
  std::atomic<int> sleep_count{0};
  std::vector<Task<>> tasks;
  tasks.reserve(10);
  for (std::size_t index = 0; index < 10; ++index) {
    tasks.push_back(
        sleep_and_count(node.worker(index % 2), std::chrono::milliseconds(index), sleep_count));
  }
  worker.run(when_all(std::move(tasks)));
  EXPECT_EQ(sleep_count, 10);
  worker.run(when_all({}));
  worker.spawn(sleep_and_count(worker, 1ms, sleep_count));
  EXPECT_TRUE(wait_until([&] { return sleep_count == 11; }));
}

TEST(Callback, OwnsSmallAndLargeCallablesExactlyOnce) {
  const auto owned = std::make_shared<int>(5);
  Callback<int(int)> small = [owned](int addend) { return *owned + addend; };
  Callback<int(int)> large = [owned, padding = std::array<int, 64>{2}](int addend) {
    return *owned + padding[0] + addend;
  };
  Callback<int(int)> moved = std::move(small);
  EXPECT_EQ(moved(1), 6);
  EXPECT_EQ(owned.use_count(), 3);
  moved = std::move(large);
  EXPECT_EQ(moved(1), 8);
  EXPECT_EQ(owned.use_count(), 2);
  moved.reset();
  EXPECT_FALSE(moved);
  EXPECT_EQ(owned.use_count(), 1);
}

INSTANTIATE_TEST_SUITE_P(, TransportAsyncApi, make_transport_values(), get_transport_name);

}  // namespace
}  // namespace ulnet::test
