// A simulated network that delays, drops and reorders messages, limits bandwidth and breaks
// connections, and its driver.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "fabric/driver.hpp"
#include "simulation/scheduler.hpp"

namespace ulnet::simulation {

struct Packet {
  wire::Header header;
  std::vector<std::byte> payload;
};

struct Faults {
  /// The maximum delay of each step of a message.
  Duration max_delay = 2ms;
  /// One message in N is dropped, or breaks its connection. 0 disables the fault.
  std::uint64_t drop_odds = 0;
  std::uint64_t disconnect_odds = 0;
  /// These NIDs can reach only each other.
  std::set<Nid> partition{};
  /// Called for each sent packet, which it may modify. Returns the number of copies to deliver.
  std::function<std::size_t(Packet&)> mutate_packet{};
  /// The bandwidth, in each direction, of every link of these NIDs.
  std::map<Nid, std::size_t> bytes_per_second{};
  /// Small messages queue behind bulk data on a slow link, as if it had a single connection.
  bool has_single_queue = false;
};

class Network {
 public:
  explicit Network(Scheduler& scheduler) : scheduler_(scheduler) {}

  std::unique_ptr<fabric::Driver> make_driver();

  [[nodiscard]] const Faults& get_faults() const { return faults_; }
  void set_faults(Faults faults);
  /// Returns true if no message is in flight and every broken connection has been detected at both
  /// endpoints.
  [[nodiscard]] bool is_quiescent() const;

 private:
  class Driver;
  class Link;

  [[nodiscard]] bool are_connected(const Nid& a, const Nid& b) const {
    return faults_.partition.contains(a) == faults_.partition.contains(b);
  }

  Scheduler& scheduler_;
  Faults faults_;
  std::map<Nid, const fabric::NodeContext*> listeners_;
  std::vector<Link*> links_;
};

}  // namespace ulnet::simulation
