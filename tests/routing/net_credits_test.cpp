// Tests Config::net_credits.
#include <ulnet/control.hpp>

#include "routing/fixture.hpp"

namespace ulnet::test {
namespace {

TEST(NetCredits, OverrideNodeCreditsOnlyOnTheirNet) {
  const Node server = start_node({.nids = {make_nid(1, 2), make_nid(2, 2), make_nid(3, 2)}});
  const Node client = start_node(
      {.nids = {make_nid(1, 1), make_nid(2, 1)},
       .workers = 2,
       .peer_credits = 5,
       .interface_credits = 50,
       .net_credits = {{make_nid(2, 1).net(), {.peer_credits = 7, .interface_credits = 70}},
                       {make_nid(3, 1).net(), {.peer_credits = 9}}}});
  require_value(add_interface(client, make_nid(3, 1)));
  for (const Nid& nid : server.nids()) require_value(client.worker().ping(nid).wait());

  const auto has_peer_credits = [](std::size_t count) {
    return testing::Field(&PathStatus::credits, count);
  };
  const auto has_interface_credits = [](std::size_t count) {
    return testing::Field(&InterfaceStatus::credits, count);
  };
  EXPECT_THAT(paths(client),
              testing::ElementsAre(has_peer_credits(5), has_peer_credits(7), has_peer_credits(9)));
  EXPECT_THAT(client.interfaces(),
              testing::ElementsAre(has_interface_credits(50), has_interface_credits(70),
                                   has_interface_credits(50)));
}

TEST(NetCredits, ZeroIsRejected) {
  const Net net = make_nid(2, 1).net();
  EXPECT_TRUE(has_error(Node::start({.net_credits = {{net, {.peer_credits = 0}}}}),
                        Errc::invalid_argument, "net_credits for tcp2: peer_credits"));
  EXPECT_TRUE(has_error(Node::start({.net_credits = {{net, {.interface_credits = 0}}}}),
                        Errc::invalid_argument, "net_credits for tcp2: interface_credits"));
}

}  // namespace
}  // namespace ulnet::test
