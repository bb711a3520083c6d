// The settings that cannot change while a node runs, and which any thread may therefore read.
//
// The rest of Config gives initial values only. Each WorkerContext has the current tunables, peers
// and routes, and Fabric has the interfaces and lazy portals.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <ulnet/config.hpp>

namespace ulnet::fabric {

/// The program that has PID 12345 on a NID of this host.
enum class NidOwner : std::uint8_t { none, kernel, ulnet };

/// How a client shares its NIDs with other processes. The default is for a node that shares none.
struct Sharing {
  Pid pid = lustre_pid;
  /// Thread-safe. Makes several system calls.
  std::function<NidOwner(const Nid&)> find_owner{};
};

/// A field with the name of a field of Config has the same meaning.
class StaticConfig {
 public:
  explicit StaticConfig(const Config& config, Sharing nid_sharing = {});

  [[nodiscard]] std::size_t get_peer_credits(Net net) const;
  [[nodiscard]] std::size_t get_interface_credits(Net net) const;

  std::size_t workers;
  bool one_shot;
  /// See NodeRole::client.
  bool is_client;
  Sharing sharing;
  bool wait_for_interfaces;
  Duration check_interval;
  Duration check_timeout;
  bool avoid_asym_router_failure;
  TcpConfig tcp;
  O2ibConfig o2ib;
  LogHandler log;

 private:
  [[nodiscard]] NetCredits get_net_credits(Net net) const;

  std::size_t peer_credits_;
  std::size_t interface_credits_;
  std::map<Net, NetCredits> net_credits_;
};

}  // namespace ulnet::fabric
