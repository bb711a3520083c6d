// Nodes on several nets, all on loopback addresses.
#pragma once

#include <format>

#include "routing/testbed.hpp"
#include "routing/traffic.hpp"
#include "support/nodes.hpp"

namespace ulnet::test {

using testbed::Receiver;
using testbed::Sender;

/// 127.0.N.x is on net tcpN.
inline Nid make_nid(unsigned net, unsigned host) {
  return parse_nid(std::format("127.0.{0}.{1}@tcp{0}", net, host));
}

inline Route make_route(const Nid& gateway, std::uint16_t net, std::uint8_t hops = 0,
                        std::uint32_t priority = 0) {
  return {.net = {.type = NetType::tcp, .number = net},
          .gateway = gateway,
          .hops = hops,
          .priority = priority};
}

inline Node start_router(std::vector<Nid> nids, Config config = {}) {
  config.nids = std::move(nids);
  config.routing = true;
  return start_node(config);
}

/// Waits until the interface `nid` has received or forwarded 300 more messages.
inline bool wait_for_traffic(const Node& node, const Nid& nid) {
  const auto get_count = [&] { return node.counters(nid).received + node.counters(nid).routed; };
  const std::uint64_t target_count = get_count() + 300;
  return wait_until([&] { return get_count() >= target_count; });
}

inline void expect_no_loss(Sender& sender, const Receiver& receiver) {
  const Sender::Statistics sent = sender.stop();
  EXPECT_EQ(sent.first_error, "");
  EXPECT_EQ(receiver.get_statistics().message_count, sent.success_count);
  EXPECT_EQ(receiver.get_statistics().corrupt_count + receiver.get_statistics().duplicate_count,
            0U);
}

}  // namespace ulnet::test
