// Nodes on a real RDMA device. These tests are skipped without ULNET_TEST_NIDS; see
// support/transports.hpp. in_guest.py runs them on Soft-RoCE.
#pragma once

#include <ulnet/format.hpp>

#include "node/fixture.hpp"

namespace ulnet::test {

inline constexpr std::size_t mebibyte = max_payload_bytes;

class RdmaDeviceFixture : public TransportTest {
 protected:
  void SetUp() override {
    if (get_transports().back() != NetType::o2ib) {
      GTEST_SKIP() << "ULNET_TEST_NIDS has no o2ib NIDs";
    }
    server_config = make_test_config(allocate_nid());
    client_config = make_test_config(allocate_nid());
    remote = {.peer = server_config.nids[0], .portal = portal, .whole_reply = true};
  }

  void start_nodes() {
    nodes_.push_back(start_node(server_config));
    nodes_.push_back(start_node(client_config));
  }
  void stop_nodes() { nodes_.clear(); }
  [[nodiscard]] const Node& get_server() const { return nodes_.at(0); }
  [[nodiscard]] const Node& get_client() const { return nodes_.at(1); }

  [[nodiscard]] Region expose(MutableBuffers memory) const {
    return require_value(
        get_server().worker().expose(memory, {.portal = portal, .allow = put_and_get}));
  }
  [[nodiscard]] Result<Transferred> put(ConstBuffers data) const {
    return get_client().worker().put(remote, data, {.ack = true}).wait();
  }
  [[nodiscard]] Result<Transferred> get(MutableBuffers destination) const {
    return get_client().worker().get(remote, destination).wait();
  }

  Config server_config;
  Config client_config;
  Remote remote;

 private:
  std::vector<Node> nodes_;
};

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage)
#define INSTANTIATE_RDMA_SUITE(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(NetType::o2ib), get_transport_name)

/// Keeps `concurrency` operations in flight, whatever their results, until it is destroyed.
class LoadGenerator {
 public:
  /// Starts one operation. `slot` is its index among the operations in flight.
  using StartFunction = std::function<void(std::size_t slot, Completion<Transferred>)>;

  LoadGenerator(Worker& worker, std::size_t concurrency, StartFunction start)
      : worker_(worker), start_(std::move(start)), running_count_(concurrency) {
    worker.call([&] {
      for (std::size_t slot = 0; slot < concurrency; ++slot) start_next(slot);
    });
  }
  ~LoadGenerator() {
    stopping_ = true;
    EXPECT_TRUE(wait_until([this] { return running_count_ == 0; }, 100s))
        << "an operation did not complete within 100 s";
  }

  [[nodiscard]] bool wait_for_successes(std::size_t count) const {
    return wait_until(
        [this, target_count = success_count + count] { return success_count >= target_count; },
        100s);
  }

  std::atomic<std::size_t> success_count{0};
  std::atomic<std::size_t> failure_count{0};

 private:
  void start_next(std::size_t slot) {
    if (stopping_) {
      --running_count_;
      return;
    }
    start_(slot, [this, slot](const Result<Transferred>& result) {
      ++(result ? success_count : failure_count);
      if (result) return start_next(slot);
      worker_.sleep(20ms, nullptr, [this, slot](const Result<void>&) { start_next(slot); });
    });
  }

  Worker& worker_;
  StartFunction start_;
  std::atomic<std::size_t> running_count_;
  std::atomic<bool> stopping_{false};
};

}  // namespace ulnet::test
