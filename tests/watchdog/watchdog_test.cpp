#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <format>
#include <ulnet/rpc.hpp>

#include "support/results.hpp"
#include "triage/findings.hpp"
#include "triage/scanner.hpp"
#include "watchdog/blocker.hpp"
#include "watchdog/symbols.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

ThreadStatus get_thread_status(const LoggedWatchdog& watchdog, std::string_view name) {
  for (const ThreadStatus& thread : watchdog->threads()) {
    if (thread.name == name) return thread;
  }
  return {};
}

/// Waits until the watchdog has recorded `sample_count` more latency samples of thread `name`.
bool wait_for_samples(const LoggedWatchdog& watchdog, std::string_view name,
                      std::uint64_t sample_count) {
  const std::uint64_t target_count = get_thread_status(watchdog, name).latency.count + sample_count;
  return wait_until(
      [&] { return get_thread_status(watchdog, name).latency.count >= target_count; });
}

std::string run_triage(std::string report) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fmemopen(report.data(), report.size(), "r"), std::fclose);
  const triage::Dump dump = require_value(triage::scan_file(file.get()));
  return triage::has_report(dump) ? format_summary(dump, triage::analyze_dump(dump, {}), true) : "";
}

TEST(Watchdog, TriageOfReportNamesFunctionBlockingHandler) {
  constexpr rpc::Method<rpc::Nothing, rpc::Nothing> block{.opcode = 1};
  Blocker blocker;
  const LoggedWatchdog watchdog;
  const Node server = start_node(make_test_config(allocate_nid()));
  const Node client_node = start_node(make_test_config(allocate_nid()));
  rpc::Service service(server, {});
  service.handle_on_pool(block, [&](rpc::Call<rpc::Nothing> /*call*/) {
    blocker.sleep_until_released();
    return rpc::Nothing{};
  });
  require_value(service.start());
  rpc::Client client(client_node.worker(), {.nids = server.nids(), .target = "store"});
  std::jthread client_thread([&] { EXPECT_TRUE(client.call(block, {}).wait()); });

  EXPECT_TRUE(watchdog.wait_for_log("\"ulnet-watchdog\""));
  blocker.release();
  client_thread.join();
  EXPECT_TRUE(watchdog.wait_for_log("recovered"));
  EXPECT_THAT(
      run_triage(watchdog.get_log()),
      ContainsRegex("Stuck +ulnet-rpc-[0-9] [^\n]* while handling a request, "
                    "in[ \n]+ulnet::test::Blocker::sleep_until_released[ \n]+.blocker.hpp:"));
  EXPECT_EQ(watchdog->stalls(), 1);
}

TEST(Watchdog, ReportsBlockedWorkerOnceThenRecovery) {
  Blocker blocker;
  const LoggedWatchdog watchdog;
  const Node node = start_node({.workers = 2});
  node.worker(1).post([&] { blocker.sleep_until_released(); });

  EXPECT_TRUE(watchdog.wait_for_log("\"ulnet-watchdog\""));
  EXPECT_TRUE(watchdog.wait_for_log("\"ulnet-0\""));
  EXPECT_TRUE(wait_for_samples(watchdog, "ulnet-0", 25));
  EXPECT_FALSE(watchdog->healthy());
  EXPECT_THAT(
      watchdog.get_log(),
      ContainsRegex("^ulnet watchdog: thread [0-9]+ \"ulnet-1\" stalled for [0-9.]+ s while "
                    "running jobs\n"));
  EXPECT_THAT(watchdog.get_log(), HasSubstr("Blocker::sleep_until_released at blocker.hpp:"));
  EXPECT_THAT(watchdog.get_log(), ContainsRegex("\"ulnet-0\" state [^\n]*, waiting for work\n"));
  EXPECT_THAT(watchdog.get_log(), Not(HasSubstr("recovered")));

  blocker.release();
  EXPECT_TRUE(watchdog.wait_for_log("\"ulnet-1\" recovered after"));
  EXPECT_TRUE(watchdog->healthy());
  EXPECT_EQ(watchdog->stalls(), 1);
  const LoopLatency latency = get_thread_status(watchdog, "ulnet-1").latency;
  EXPECT_GE(latency.sum, 300ms);
  EXPECT_LT(latency.at_most[4], latency.count);
}

TEST(Watchdog, ReturnsStacksWhileAllWorkersSpin) {
  Blocker blocker;
  const LoggedWatchdog watchdog(1h);
  const Node node = start_node({});
  node.worker().post([&] { blocker.spin_until_released(); });
  EXPECT_TRUE(wait_until([&] { return blocker.blocked_count == 1; }));
  const std::string stacks = watchdog->stacks();
  blocker.release();
  EXPECT_THAT(stacks, HasSubstr("Blocker::spin_until_released"));
  EXPECT_THAT(stacks, HasSubstr("ulnet::runtime::Loop::run"));
  EXPECT_THAT(stacks, HasSubstr(" in main"));
  EXPECT_THAT(stacks, Not(HasSubstr("on_signal")));
}

TEST(Watchdog, IdleOrProgressingThreadIsNotStalled) {
  const LoggedWatchdog watchdog(1s);
  const Node idle = start_node({});
  const std::jthread busy([](const std::stop_token& stop) {
    const WatchedThread watched("busy");
    while (!stop.stop_requested()) {
      WatchedThread::progress("counting");
      std::this_thread::sleep_for(1ms);
    }
  });
  EXPECT_TRUE(wait_for_samples(watchdog, "busy", 15));
  EXPECT_EQ(get_thread_status(watchdog, "busy").activity, "counting");
  EXPECT_EQ(watchdog.get_log(), "");
}

TEST(Watchdog, ReportsMutexOwner) {
  const LoggedWatchdog watchdog;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const std::jthread waiter([&] {
    const WatchedThread watched("waiter\x1b[2J");
    WatchedThread::progress("taking a lock");
    const std::lock_guard waiter_lock(mutex);
  });
  EXPECT_TRUE(watchdog.wait_for_log(
      std::format("waits for mutex {} held by thread {}\n", static_cast<void*>(&mutex), gettid())))
      << watchdog.get_log();
  lock.unlock();
  EXPECT_TRUE(watchdog.wait_for_log("\"waiter?[2J\" recovered"));
  EXPECT_THAT(run_triage(watchdog.get_log()),
              ContainsRegex(std::format("Holder +[^ ]+ .pid {}.", gettid())));
}

TEST(Watchdog, SuspendedProcessIsNotStalled) {
  const LoggedWatchdog watchdog(1s);
  const WatchedThread watched("paused");
  WatchedThread::progress("being paused");
  const pid_t self = getpid();
  const pid_t child = fork();
  if (child == 0) {
    usleep(150'000);  // Long enough for the watchdog to have a probe pending.
    kill(self, SIGSTOP);
    usleep(1'500'000);
    kill(self, SIGCONT);
    usleep(150'000);
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  WatchedThread::rest();
  EXPECT_TRUE(wait_for_samples(watchdog, "paused", 2));
  EXPECT_EQ(watchdog->stalls(), 0);
}

TEST(Symbols, ShortenNameRemovesTypesAndKeepsScopes) {
  using watchdog::shorten_name;
  EXPECT_EQ(shorten_name("epoll_wait"), "epoll_wait");
  EXPECT_EQ(shorten_name("a::(anonymous namespace)::b(int, c<d>&) const"), "a::b");
  EXPECT_EQ(shorten_name("std::pair<int, int> a::b<c<void (int)> >(char)"), "a::b");
  EXPECT_EQ(shorten_name("a::b() const::{lambda(int)#1}::operator()(int) const"),
            "a::b::{lambda#1}::operator()");
  EXPECT_EQ(shorten_name("a::operator<<(std::ostream&, int)"), "a::operator<<");
  EXPECT_EQ(shorten_name("a::serve[abi:cxx11](frame*) [clone .actor]"), "a::serve");
}

}  // namespace
}  // namespace ulnet::test
