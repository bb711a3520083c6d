// Reports a router's net as down when no message has been received on it for too long.
//
// A port keeps its carrier when the fabric beyond it is dead. Peers check their gateways regularly,
// so silence is the only evidence. The interfaces stay usable, and the next message ends the state.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <string>

#include "fabric/fabric.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class SilentNetDetector : base::Immovable {
 public:
  SilentNetDetector(WorkerContext& context, runtime::Loop& loop) : context_(context), loop_(loop) {}

  /// Call when routing is enabled or disabled.
  void restart();
  /// Call for each message that a router receives, before it is answered, and when `interface`
  /// comes up.
  void on_activity(std::size_t interface) {
    last_activity_times_[interface].store(loop_.now(), std::memory_order_relaxed);
    if (silent_interfaces_[interface]) [[unlikely]] {
      end_silence(interface);
    }
  }

  [[nodiscard]] bool is_silent(std::size_t interface) const {
    return silent_interfaces_[interface];
  }
  [[nodiscard]] std::string describe_silence(Net net) const;

 private:
  using InterfaceSet = std::bitset<max_interfaces>;

  [[nodiscard]] Duration get_timeout() const;
  [[nodiscard]] Instant get_last_activity_time(Net net) const;
  void end_silence(std::size_t interface);
  /// Runs on worker 0, which decides for all workers.
  void check_nets();
  void set_silent_interfaces(const InterfaceSet& interfaces);
  void ping_neighbours(const InterfaceSet& interfaces);

  WorkerContext& context_;
  runtime::Loop& loop_;
  /// Worker 0 reads these.
  std::array<std::atomic<Instant>, max_interfaces> last_activity_times_{};
  InterfaceSet silent_interfaces_;
  /// On worker 0, the last set that was sent to the workers.
  InterfaceSet published_interfaces_;
  std::size_t ping_count_ = 0;
  runtime::Timer timer_{runtime::Delegate::bind<&SilentNetDetector::check_nets>(this)};
};

}  // namespace ulnet::fabric
