// Tests which peers a router counts as its users, and which of them a drain waits for.
#include <future>

#include "routing/fixture.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

/// `kernel` sends the messages of a kernel's router checker.
class RouterUsers : public testing::Test {
 protected:
  void send_check() const {
    std::vector<std::byte> buffer(272);
    require_value(kernel.worker().get(ping_remote, buffer).wait());
  }

  void send_push() const {
    const auto ping_buffer = wire::encode_ping_buffer({.primary = make_nid(1, 1),
                                                       .interfaces = {{.nid = make_nid(1, 1)}},
                                                       .multi_rail = true,
                                                       .discovery = true});
    require_value(kernel.worker().put(ping_remote, ping_buffer, {.ack = true}).wait());
  }

  Node router = start_router({make_nid(1, 9), make_nid(2, 9)});
  Node kernel = start_node({.nids = {make_nid(1, 1)}});
  Remote ping_remote{
      .peer = make_nid(1, 9), .portal = wire::ping_portal, .match_bits = wire::ping_match_bits};
};

TEST_F(RouterUsers, CountOnlyConnectedPeersThatMadeRouterCheck) {
  const Node monitor = start_node({.nids = {make_nid(1, 2)}});
  require_value(monitor.worker().ping(make_nid(1, 9)).wait());
  require_value(monitor.worker().discover(make_nid(1, 9)).wait());
  EXPECT_THAT(router.router().checked_by, IsEmpty());

  const auto wait_for_users = [&](const auto& matcher) {
    return wait_until([&] { return testing::Value(router.router().checked_by, matcher); });
  };
  send_check();
  {
    const Node client =
        start_node({.nids = {make_nid(1, 3)}, .routes = {make_route(make_nid(1, 9), 2)}});
    EXPECT_TRUE(wait_for_users(ElementsAre(make_nid(1, 1), make_nid(1, 3))));
  }
  EXPECT_TRUE(wait_for_users(ElementsAre(make_nid(1, 1))));
}

TEST_F(RouterUsers, DrainWaitsForCheckOfKernelThatIgnoresPushes) {
  // Lustre 2.12 pushes once, when it discovers the router.
  send_check();
  send_check();
  send_push();
  EXPECT_TRUE(has_error(router.drain(300ms), Errc::timed_out, "such as 127.0.1.1@tcp1"));
  auto drain_result = std::async(std::launch::async, [&] { return router.drain(30s); });
  send_check();
  EXPECT_TRUE(drain_result.get());
}

TEST_F(RouterUsers, DrainDoesNotWaitForKernelThatAppliesPushes) {
  for (int count = 0; count < 2; ++count) {
    send_check();
    send_push();
  }
  EXPECT_TRUE(router.drain(30s));
}

}  // namespace
}  // namespace ulnet::test
