// Task and when_all(). Tests are built at -O0, where the compiler emits no tail calls.
#include <gmock/gmock.h>

#include <coroutine>
#include <cstddef>
#include <memory>
#include <string>
#include <thread>
#include <ulnet/task.hpp>
#include <utility>
#include <vector>

#include "support/nodes.hpp"

namespace ulnet::test {
namespace {

using testing::ElementsAre;

constexpr std::size_t million = 1'000'000;

Task<std::size_t> return_one() { co_return 1; }

Task<std::size_t> sum_ones(std::size_t count) {
  std::size_t sum = 0;
  while (count-- > 0) sum += co_await return_one();
  co_return sum;
}

Task<std::size_t> measure_depth(std::size_t depth) {
  if (depth == 0) co_return 0;
  co_return 1 + co_await measure_depth(depth - 1);
}

/// Returns the result of a task that never waits.
std::size_t run_inline(Task<std::size_t> task) {
  std::size_t result = 0;
  detail::start(std::move(task), [&result](std::size_t value) { result = value; });
  return result;
}

/// Suspends, and stores the coroutine's handle for the test to resume.
struct Suspend : std::suspend_always {
  explicit Suspend(std::coroutine_handle<>& destination) : handle(&destination) {}
  void await_suspend(std::coroutine_handle<> suspended) const { *handle = suspended; }

  std::coroutine_handle<>* handle;
};

TEST(Task, MillionAwaitsOfNonSuspendingTaskUseConstantStack) {
  EXPECT_EQ(run_inline(sum_ones(million)), million);
}

TEST(Task, DeepRecursionUsesConstantStack) {
  EXPECT_EQ(run_inline(measure_depth(200'000)), 200'000U);
}

Task<std::size_t> suspend_then_sum(std::coroutine_handle<>& handle) {
  co_await Suspend(handle);
  std::size_t sum = 0;
  while (sum < million) sum += co_await return_one();
  co_return sum;
}

TEST(Task, UsesConstantStackAfterExternalResume) {
  std::coroutine_handle<> handle;
  std::size_t result = 0;
  detail::start(suspend_then_sum(handle), [&result](std::size_t value) { result = value; });
  EXPECT_EQ(result, 0U);
  handle.resume();
  EXPECT_EQ(result, million);
}

Task<> increment(std::size_t& count) { count += co_await return_one(); }

Task<std::size_t> repeat_when_all(std::size_t round_count) {
  std::size_t count = 0;
  while (round_count-- > 0) {
    std::vector<Task<>> tasks;
    tasks.push_back(increment(count));
    tasks.push_back(increment(count));
    co_await when_all(std::move(tasks));
  }
  co_return count;
}

TEST(Task, RepeatedWhenAllOfNonSuspendingTasksUsesConstantStack) {
  EXPECT_EQ(run_inline(repeat_when_all(100'000)), 200'000U);
}

Task<> suspend_then_log(std::coroutine_handle<>& handle, std::vector<std::string>& log) {
  co_await Suspend(handle);
  co_await return_one();
  log.emplace_back("inner task");
}

Task<> resume_then_log(std::coroutine_handle<> handle, std::vector<std::string>& log) {
  handle.resume();
  log.emplace_back("outer task");
  co_await return_one();
}

TEST(Task, ResumedFromAnotherTaskRunsToCompletionBeforeResumeReturns) {
  std::coroutine_handle<> handle;
  std::vector<std::string> log;
  detail::start(suspend_then_log(handle, log), [&log] { log.emplace_back("inner completion"); });
  detail::start(resume_then_log(handle, log), [&log] { log.emplace_back("outer completion"); });
  EXPECT_THAT(log, ElementsAre("inner task", "inner completion", "outer task", "outer completion"));
}

/// Resumes the coroutine on a new thread, and joins that thread before await_suspend() returns.
struct ResumeOnNewThread : std::suspend_always {
  void await_suspend(std::coroutine_handle<> suspended) const {
    std::thread([suspended] { suspended.resume(); }).join();
  }
};

Task<std::thread::id> switch_thread() {
  co_await ResumeOnNewThread();
  co_return std::this_thread::get_id();
}

Task<bool> is_resumed_on_thread_of_callee() {
  const std::thread::id callee_thread = co_await switch_thread();
  co_await return_one();
  co_return callee_thread == std::this_thread::get_id();
}

TEST(Task, CallerResumesOnThreadWhereCalleeCompletes) {
  bool result = false;
  detail::start(is_resumed_on_thread_of_callee(), [&result](bool value) { result = value; });
  EXPECT_TRUE(result);
}

TEST(Task, DetachedFrameIsDestroyedByCompletingThread) {
  std::thread::id completing_thread;
  std::thread::id destroying_thread;
  std::shared_ptr<void> guard(nullptr,
                              [&](void*) { destroying_thread = std::this_thread::get_id(); });
  detail::start(switch_thread(), [&completing_thread, guard = std::move(guard)](
                                     std::thread::id id) { completing_thread = id; });
  EXPECT_NE(completing_thread, std::this_thread::get_id());
  EXPECT_EQ(destroying_thread, completing_thread);
}

struct ResumeOnWorker : std::suspend_always {
  explicit ResumeOnWorker(Worker& destination) : worker(&destination) {}
  void await_suspend(std::coroutine_handle<> suspended) const {
    worker->post([suspended] { suspended.resume(); });
  }

  Worker* worker;
};

Task<> switch_worker(Worker& worker) { co_await ResumeOnWorker(worker); }

Task<std::size_t> count_switches(const Node& node, std::size_t round_count) {
  std::size_t switch_count = 0;
  for (std::size_t round = 1; round <= round_count; ++round) {
    Worker& worker = node.worker(round % 2);
    co_await switch_worker(worker);
    if (worker.is_current()) switch_count += co_await return_one();
  }
  co_return switch_count;
}

TEST(Task, MigratesBetweenConcurrentWorkers) {
  const Node node = start_node({.workers = 2});
  for (int run = 0; run < 100; ++run) {
    ASSERT_EQ(node.worker(0).run(count_switches(node, 11)), 11U);
  }
}

}  // namespace
}  // namespace ulnet::test
