#pragma once

#include <functional>
#include <thread>

#include "base/immovable.hpp"

namespace ulnet::cli {

/// Delays the effect of SIGTSTP until `before_stop` returns, and calls `after_stop` when the
/// process continues. Both run on the handler's thread. Must be constructed before any other thread
/// starts, except that of an InterruptHandler.
class SuspendHandler : base::Immovable {
 public:
  SuspendHandler(std::function<void()> before_stop, std::function<void()> after_stop);
  ~SuspendHandler();

 private:
  std::jthread signal_thread_;
};

}  // namespace ulnet::cli
