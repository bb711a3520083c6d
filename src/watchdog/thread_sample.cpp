// A sleeping thread is unwound from the stack and instruction pointers in /proc. That also works in
// uninterruptible sleep, and interrupts no system call. Other threads are sent a signal and unwind
// themselves.
#include "watchdog/thread_sample.hpp"

#include <execinfo.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <format>
#include <fstream>
#include <mutex>
#include <span>
#include <sstream>
#include <thread>
#include <ulnet/time.hpp>

#include "base/signal_blocker.hpp"

namespace ulnet::watchdog {
namespace {

constexpr Duration stack_request_timeout = std::chrono::seconds(2);

/// One thread is sampled at a time. It claims the request by clearing `thread`.
struct StackRequest {
  std::atomic<pid_t> thread{0};
  std::atomic<int> depth{-1};
  std::array<void*, max_stack_depth> frames{};
};
constinit StackRequest stack_request;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void on_signal(int) {
  const int saved_errno = errno;
  if (pid_t self = gettid(); stack_request.thread.compare_exchange_strong(self, 0)) {
    stack_request.depth = backtrace(stack_request.frames.data(), max_stack_depth);
  }
  errno = saved_errno;
}

/// Returns the outermost return address of every thread except the main thread.
Address get_thread_start_address() {
  static const Address origin = [] {
    std::array<void*, max_stack_depth> frames{};
    int depth = 0;
    // This also makes backtrace() load libgcc_s, which is not safe in a signal handler.
    std::thread([&] { depth = backtrace(frames.data(), max_stack_depth); }).join();
    return depth > 0 ? reinterpret_cast<Address>(frames.at(static_cast<std::size_t>(depth) - 1))
                     : 0;
  }();
  return origin;
}

bool is_complete_stack(const Stack& stack) {
  constexpr Address max_entry_function_size = 128;
  return !stack.empty() && (stack.back() == get_thread_start_address() ||
                            stack.back() - getauxval(AT_ENTRY) < max_entry_function_size);
}

Stack request_stack(pid_t thread) {
  static std::mutex request_mutex;
  const std::lock_guard lock(request_mutex);
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(base::stack_signal, &action, nullptr);

  stack_request.depth = -1;
  stack_request.thread = thread;
  const Instant deadline = std::chrono::steady_clock::now() + stack_request_timeout;
  bool alive = tgkill(getpid(), thread, base::stack_signal) == 0;
  while (stack_request.depth < 0) {
    const bool has_failed = !alive || std::chrono::steady_clock::now() > deadline;
    if (has_failed && stack_request.thread.exchange(0) != 0) return {};
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    alive = tgkill(getpid(), thread, 0) == 0;
  }

  Stack stack;
  for (void* const frame :
       std::span(stack_request.frames).first(static_cast<std::size_t>(stack_request.depth))) {
    stack.push_back(reinterpret_cast<Address>(frame));
  }
  // Remove the frames of the signal handler and the signal trampoline.
  sigaction(base::stack_signal, nullptr, &action);
  const auto trampoline = std::ranges::find(stack, reinterpret_cast<Address>(action.sa_restorer));
  const auto handler_frame_count = trampoline != stack.end() ? trampoline - stack.begin() + 1 : 2;
  stack.erase(stack.begin(), stack.begin() + std::min(handler_frame_count, std::ssize(stack)));
  return stack;
}

std::string read_proc(pid_t thread, std::string_view file) {
  std::ostringstream text;
  text << std::ifstream(std::format("/proc/self/task/{}/{}", thread, file)).rdbuf();
  return text.str();
}

std::string get_status_field(const std::string& status, std::string_view key) {
  const std::size_t position = status.find(key);
  if (position == std::string::npos) return {};
  return status.substr(position + key.size(),
                       status.find('\n', position + 1) - position - key.size());
}

void unwind_sleeping_thread(pid_t thread, Symbols& symbols, ThreadSample& result) {
  // The file holds the system call number, its arguments, and the stack and instruction pointers;
  // or "running".
  const std::string syscall_line = read_proc(thread, "syscall");
  std::vector<Address> numbers;
  std::istringstream words(syscall_line);
  for (std::string word; words >> word;) numbers.push_back(std::strtoull(word.c_str(), nullptr, 0));
  if (numbers.size() < 3) return;
  Stack stack = symbols.unwind(thread, numbers[numbers.size() - 2], numbers.back());
  if (read_proc(thread, "syscall") != syscall_line) return;
  result.stack = std::move(stack);
  if (numbers[0] == SYS_futex) result.futex = numbers[1];
}

}  // namespace

void prepare_to_sample() { get_thread_start_address(); }

std::vector<pid_t> list_threads() {
  std::vector<pid_t> threads;
  std::error_code error;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", error)) {
    threads.push_back(std::stoi(task.path().filename()));
  }
  return threads;
}

std::optional<ThreadSample> sample_thread(pid_t thread, Symbols& symbols) {
  const std::string status = read_proc(thread, "status");
  const std::string state = get_status_field(status, "\nState:\t");
  if (state.empty()) return std::nullopt;
  ThreadSample result{.name = get_status_field(status, "Name:\t"), .state = state[0]};
  if (result.state != 'R' && thread != gettid()) {
    result.wait_channel = read_proc(thread, "wchan");
    if (result.wait_channel == "0") result.wait_channel.clear();
    unwind_sleeping_thread(thread, symbols, result);
  }
  result.is_complete = is_complete_stack(result.stack);

  const auto blocked = std::strtoull(get_status_field(status, "\nSigBlk:\t").c_str(), nullptr, 16);
  const bool accepts_signal = (result.state == 'R' || result.state == 'S') &&
                              (blocked & (1ULL << unsigned{base::stack_signal - 1})) == 0;
  if (!result.is_complete && accepts_signal) {
    if (Stack reported = request_stack(thread); !reported.empty()) {
      result.stack = std::move(reported);
    }
    result.is_complete = is_complete_stack(result.stack);
  }
  return result;
}

}  // namespace ulnet::watchdog
