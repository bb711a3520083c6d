// Tests that Node::worker_for() returns the worker that owns the connections to the next hop.
#include <ulnet/control.hpp>

#include "routing/fixture.hpp"

namespace ulnet::test {
namespace {

// Consecutive addresses belong to different workers, so each of these NIDs has its own.
class WorkerFor : public testing::Test {
 protected:
  [[nodiscard]] std::size_t get_worker_index(const Nid& peer) const {
    return node.worker_for(peer).index();
  }

  const Nid first_gateway = make_nid(1, 2);
  const Nid second_gateway = make_nid(1, 3);
  const Nid remote_peer = make_nid(2, 3);
  const Node node = start_node({.nids = {make_nid(1, 1)}, .workers = 4});
};

TEST_F(WorkerFor, FollowsRoutesAddedAndRemovedAfterStart) {
  const std::size_t unrouted_index = get_worker_index(remote_peer);
  ASSERT_NE(unrouted_index, get_worker_index(first_gateway));

  require_value(add_routes(node, {make_route(first_gateway, 2)}));
  EXPECT_EQ(get_worker_index(remote_peer), get_worker_index(first_gateway));
  require_value(remove_route(node, remote_peer.net(), first_gateway));
  EXPECT_EQ(get_worker_index(remote_peer), unrouted_index);
}

TEST_F(WorkerFor, PrefersRouteWithBestPriority) {
  ASSERT_NE(get_worker_index(first_gateway), get_worker_index(second_gateway));

  require_value(add_routes(node, {make_route(first_gateway, 2, 0, 5)}));
  require_value(add_routes(node, {make_route(second_gateway, 2, 0, 1)}));
  EXPECT_EQ(get_worker_index(remote_peer), get_worker_index(second_gateway));
  require_value(remove_route(node, remote_peer.net(), second_gateway));
  EXPECT_EQ(get_worker_index(remote_peer), get_worker_index(first_gateway));
}

TEST_F(WorkerFor, IgnoresInitialRouteOnceRemoved) {
  const Node routed = start_node(
      {.nids = {make_nid(1, 9)}, .workers = 4, .routes = {make_route(first_gateway, 2)}});
  EXPECT_EQ(routed.worker_for(remote_peer).index(), get_worker_index(first_gateway));
  require_value(remove_route(routed, remote_peer.net(), first_gateway));
  EXPECT_EQ(routed.worker_for(remote_peer).index(), get_worker_index(remote_peer));
}

}  // namespace
}  // namespace ulnet::test
