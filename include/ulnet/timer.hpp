#pragma once

#include <memory>
#include <ulnet/callback.hpp>
#include <ulnet/time.hpp>

namespace ulnet {

class Worker;

/// Calls a function after a delay, rounded up to a millisecond. start() and cancel() take constant
/// time and do not allocate. While the timer is running, use and destroy it only on its worker.
class Timer {
 public:
  Timer(Worker& worker, Callback<void()> on_expiry);
  Timer(Timer&&) noexcept;
  Timer& operator=(Timer&&) noexcept;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Starts the timer, or restarts it if it is running.
  void start(Duration delay);
  void cancel();
  [[nodiscard]] bool running() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ulnet
