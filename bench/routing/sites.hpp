// Typical site topologies, with the node configuration for the sender and the receiver.
#pragma once

#include <ulnet/format.hpp>
#include <vector>

#include "routing/testbed.hpp"

namespace ulnet::testbed {

/// Two nodes on one net, with a link and a subnet for each rail.
class MultiRailSite {
 public:
  explicit MultiRailSite(unsigned count) {
    for (unsigned rail = 0; rail < count; ++rail) {
      // Each rail passes through a bridge, so that one end can lose its link independently of the
      // other.
      sender_host.add_veth_pair(std::format("left{}", rail), std::format("198.18.{}.1/24", rail),
                                switch_host, "");
      receiver_host.add_veth_pair(std::format("right{}", rail), std::format("198.18.{}.2/24", rail),
                                  switch_host, "");
      switch_host.run_shell(
          std::format("ip link add switch{0} up type bridge; ip link set left{0} master switch{0}; "
                      "ip link set right{0} master switch{0}",
                      rail));
      sender_config.nids.push_back(parse_nid(std::format("198.18.{}.1@tcp", rail)));
      receiver_config.nids.push_back(parse_nid(std::format("198.18.{}.2@tcp", rail)));
    }
  }

  Host sender_host, switch_host, receiver_host;
  Config sender_config, receiver_config;
};

/// A client and a server on different nets, each with a link to every router.
class RoutedSite {
 public:
  explicit RoutedSite(unsigned count) : router_hosts(count), router_processes(count) {
    sender_host.run_shell("ip link add lan up type bridge; ip address add 198.18.0.1/16 dev lan");
    receiver_host.run_shell("ip link add lan up type bridge; ip address add 198.19.0.1/16 dev lan");
    for (unsigned index = 0; index < count; ++index) {
      router_hosts[index].add_veth_pair(std::format("near{}", index),
                                        std::format("198.18.255.{}/16", index + 1), sender_host,
                                        "");
      router_hosts[index].add_veth_pair(std::format("far{}", index),
                                        std::format("198.19.255.{}/16", index + 1), receiver_host,
                                        "");
      sender_host.run_shell(std::format("ip link set near{} master lan", index));
      receiver_host.run_shell(std::format("ip link set far{} master lan", index));
      sender_config.routes.push_back(
          parse_route(std::format("tcp2=198.18.255.{}@tcp1", index + 1)));
      receiver_config.routes.push_back(
          parse_route(std::format("tcp1=198.19.255.{}@tcp2", index + 1)));
      start_router(index);
    }
  }

  void start_router(unsigned index) {
    router_processes[index] = router_hosts[index].start_daemon(
        std::format("--routing --nid 198.18.255.{0}@tcp1 --nid 198.19.255.{0}@tcp2", index + 1));
  }

  Host sender_host, receiver_host;
  std::vector<Host> router_hosts;
  std::vector<std::unique_ptr<ChildProcess>> router_processes;
  Config sender_config{.nids = {parse_nid("198.18.0.1@tcp1")}};
  Config receiver_config{.nids = {parse_nid("198.19.0.1@tcp2")}};
};

}  // namespace ulnet::testbed
