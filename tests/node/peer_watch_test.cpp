#include "node/fixture.hpp"

namespace ulnet::test {
namespace {

class TransportPeerWatch : public TwoWorkerNodes {};

TEST_P(TransportPeerWatch, ReportsOnlyTheLostPeerOnAnyWorker) {
  Worker& worker = get_non_owner_worker(client, server_nid);
  require_value(worker.ping(server_nid).wait());
  const Nid other_nid = allocate_nid();
  std::atomic<int> unexpected_call_count = 0;
  const auto count_unexpected_call = [&](const Error& /*error*/) { ++unexpected_call_count; };
  std::promise<Error> loss;
  PeerWatch watch;
  PeerWatch other_watch;
  worker.call([&] {
    other_watch = worker.watch_peer(other_nid, count_unexpected_call);
    const PeerWatch destroyed_watch = worker.watch_peer(server_nid, count_unexpected_call);
    watch = worker.watch_peer(server_nid, [&](const Error& error) {
      watch = {};
      loss.set_value(error);
    });
  });

  stop_node(server);
  EXPECT_EQ(loss.get_future().get().peer, server_nid);
  stop_node(client);
  EXPECT_EQ(unexpected_call_count, 0);
}

INSTANTIATE_TEST_SUITE_P(, TransportPeerWatch, make_transport_values(), get_transport_name);

}  // namespace
}  // namespace ulnet::test
