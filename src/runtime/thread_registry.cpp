#include "runtime/thread_registry.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/signal_blocker.hpp"

namespace ulnet {
namespace {

struct ThreadRegistry {
  std::mutex mutex;
  std::vector<runtime::RegisteredThread> threads;
};

/// Never destroyed, because a Node with static storage duration may outlive any other static
/// object.
ThreadRegistry& get_registry() {
  static ThreadRegistry& registry =
      *new ThreadRegistry;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
  return registry;
}

}  // namespace

void detail::Heartbeat::respond() {
  const Instant start_time = probe_time.exchange(Instant{});
  // A probe may arrive just as the thread becomes idle.
  last_delay = activity == nullptr ? Duration{} : std::chrono::steady_clock::now() - start_time;
  ++response_count;
}

WatchedThread::WatchedThread(std::string name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, base::stack_signal);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  rest();
  const std::lock_guard lock(get_registry().mutex);
  get_registry().threads.push_back(
      {.id = gettid(), .name = std::move(name), .heartbeat = &heartbeat_});
}

WatchedThread::~WatchedThread() {
  const std::lock_guard lock(get_registry().mutex);
  std::erase_if(get_registry().threads,
                [](const auto& thread) { return thread.heartbeat == &heartbeat_; });
}

void runtime::for_each_watched_thread(const std::function<void(const RegisteredThread&)>& visit) {
  const std::lock_guard lock(get_registry().mutex);
  std::ranges::for_each(get_registry().threads, visit);
}

}  // namespace ulnet
