#include <gmock/gmock.h>

#include <ulnet/fs/operation.hpp>
#include <ulnet/node.hpp>

#include "base/semaphore.hpp"
#include "base/task_group.hpp"

namespace ulnet::base {
namespace {

using testing::ElementsAre;

class CoroutinePrimitives : public testing::Test {
 public:
  /// Appends `id` to `order` once it holds `count` units, or `-id` if it is stopped.
  Task<> acquire_and_record(int id, std::size_t count, std::stop_token stop = {}) {
    const Semaphore::Permit permit = co_await semaphore.acquire(count, std::move(stop));
    order.push_back(permit ? id : -id);
  }

  Task<> queue_behind_holder(std::stop_source* first_stop) {
    TaskGroup group;
    Semaphore::Permit held = semaphore.try_acquire(3);
    group.spawn(acquire_and_record(
        1, 4, first_stop != nullptr ? first_stop->get_token() : std::stop_token()));
    group.spawn(acquire_and_record(2, 1));
    EXPECT_FALSE(semaphore.try_acquire(1));
    if (first_stop != nullptr) {
      std::jthread([first_stop] { first_stop->request_stop(); }).join();
    } else {
      held = {};
    }
    co_await group.join();
  }

  Task<Result<void>> run_step(std::size_t index) {
    max_running_count = std::max(max_running_count, ++running_count);
    co_await resume_on(node.worker());
    --running_count;
    order.push_back(static_cast<int>(index));
    if (index == 4) co_return fail(Errc::busy, "step 4");
    co_return Result<void>();
  }

  static Task<Result<Worker*>> get_running_worker() { co_return Worker::get_current(); }
  Task<std::vector<Worker*>> await_on_other_worker() {
    const auto inner = co_await fs::Operation<Worker*>(node.worker(1), get_running_worker());
    co_return std::vector{inner.value(), Worker::get_current()};
  }

  Node node = Node::start({.workers = 2}).value();
  Semaphore semaphore{4};
  std::vector<int> order;
  std::size_t running_count = 0;
  std::size_t max_running_count = 0;
};

TEST_F(CoroutinePrimitives, SmallRequestDoesNotOvertakeLargeOne) {
  node.worker().run(queue_behind_holder(nullptr));
  EXPECT_THAT(order, ElementsAre(1, 2));
  EXPECT_EQ(semaphore.get_free_count(), 4U);
}

TEST_F(CoroutinePrimitives, StoppedRequestUnblocksThoseBehindIt) {
  std::stop_source stop;
  node.worker().run(queue_behind_holder(&stop));
  EXPECT_THAT(order, ElementsAre(-1, 2));
  EXPECT_EQ(semaphore.get_free_count(), 4U);
}

TEST_F(CoroutinePrimitives, ConcurrentLoopIsBoundedAndStopsAtFirstError) {
  const auto result = node.worker().run(
      for_each_concurrently(100, 3, [this](std::size_t index) { return run_step(index); }));
  ASSERT_FALSE(result);
  EXPECT_EQ(result.error().message, "step 4");
  EXPECT_EQ(max_running_count, 3U);
  EXPECT_THAT(order, ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

TEST_F(CoroutinePrimitives, OperationReturnsToTheAwaitingWorker) {
  EXPECT_THAT(node.worker(0).run(await_on_other_worker()),
              ElementsAre(&node.worker(1), &node.worker(0)));
  EXPECT_EQ(Worker::get_current(), nullptr);
}

}  // namespace
}  // namespace ulnet::base
