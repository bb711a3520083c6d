// Monitors whether each local address exists and whether its link is up.
//
// Netlink signals every link or address change. Reading the state takes the kernel's RTNL lock,
// which a driver may hold for seconds, so the monitor has its own thread.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <ulnet/error.hpp>
#include <vector>

#include "base/immovable.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::node {

struct LinkState {
  bool has_address = true;
  /// Why the link cannot carry traffic, or empty.
  std::string fault{};
  /// The subnet prefix length, or 0 if unknown.
  unsigned prefix_bits = 0;
  friend bool operator==(const LinkState&, const LinkState&) = default;
};

/// Returns one state per NID. An alias or VLAN has the state of its underlying link.
Result<std::vector<LinkState>> query_link_states(std::span<const Nid> nids);

class LinkMonitor : base::Immovable {
 public:
  /// Called on the monitor's thread with the index of a NID and its new state.
  using StateHandler = std::function<void(std::size_t, const LinkState&)>;

  /// Reports the initial state of each NID, then each change.
  static Result<std::unique_ptr<LinkMonitor>> start(std::vector<Nid> nids, StateHandler on_state);

 private:
  LinkMonitor() = default;
  void run(const std::stop_token& stop, const std::vector<Nid>& nids,
           const StateHandler& on_state) const;
  void wait_for_change(bool must_retry) const;

  runtime::Descriptor netlink_;
  runtime::Descriptor stop_event_;
  std::jthread thread_;
};

}  // namespace ulnet::node
