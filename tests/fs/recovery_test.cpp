// A FileSystem whose targets stop, restart, move or evict it.
#include <algorithm>
#include <future>

#include "fs/fixture.hpp"

namespace ulnet::fs {
namespace {

class RecoveryTest : public FileSystemTest {
 protected:
  RecoveryTest() {
    wait_for(tree.create_file("a", {.layout = "-i 1", .data = contents}));
    client_options.on_notice = [this](std::string_view text) { notices_.emplace_back(text); };
  }

  bool has_notice(std::string_view text) {
    return client_node.worker().call([&] {
      return std::ranges::any_of(notices_, [&](const auto& line) { return line.contains(text); });
    });
  }
  bool wait_for_recovery() {
    return wait_for_report([](const auto& report) { return report.recovering_target_count == 0; });
  }

  const std::vector<std::byte> contents = test::make_pattern(100'000);

 private:
  /// Belongs to the client's worker.
  std::vector<std::string> notices_;
};

TEST_F(RecoveryTest, CallWaitsForTargetThatFailsOver) {
  EXPECT_EQ(read_file("a"), contents);
  wait_for(cluster.stop_target("OST0001"));
  auto read = std::async(std::launch::async, [&] { return read_file("a", {.direct = true}); });
  EXPECT_TRUE(test::wait_until([&] { return has_notice("waiting for memfs-OST0001"); }));
  wait_for(cluster.restart_target("OST0001", {.nid = server_node.nids().back()}));
  EXPECT_EQ(read.get(), contents);
  EXPECT_TRUE(has_notice("memfs-OST0001 is available again"));
  EXPECT_EQ(wait_for(get_file_system().get_statistics()).eviction_count, 0U);
}

TEST_F(RecoveryTest, TimeoutNamesTarget) {
  client_options.timeout = std::chrono::seconds(1);
  wait_for(cluster.stop_target("MDT0000"));
  const auto file_system =
      FileSystem::connect(client_node.worker(), root, cluster.get_address(), client_options).wait();
  // On a stalled machine, the MGS times out first.
  EXPECT_TRUE(test::has_error(file_system, Errc::timed_out, "memfs-MDT0000") ||
              test::has_error(file_system, Errc::timed_out, "MGS"));
}

TEST_F(RecoveryTest, MgsMakesClientReplayOpenWithoutAnyCall) {
  File file = wait_for(get_file_system().open(root, "a"));
  wait_for(tree.remove("a"));
  wait_for(cluster.reset_counts());
  wait_for(cluster.restart_target("MDT0000"));
  EXPECT_TRUE(wait_for_recovery());
  const memfs::Report report = get_report();
  EXPECT_EQ(report.replayed_open_count, 1U);
  EXPECT_GT(report.rpc_counts_by_target.at("MGS"), 0U);
  EXPECT_EQ(read_to_end(file), contents);
  wait_for(file.close());
}

TEST_F(RecoveryTest, EvictionDropsCachesOfThatTarget) {
  EXPECT_EQ(read_file("a"), contents);
  wait_for(cluster.evict_clients("OST0001"));
  wait_for(tree.write("a", 0, to_bytes("new")));
  // The client learns of an eviction only from an RPC.
  wait_for(get_file_system().get_usage(root));
  EXPECT_EQ(read_file("a"), wait_for(tree.read_file("a")));
  EXPECT_TRUE(has_notice("memfs-OST0001 has evicted this client"));
  EXPECT_EQ(wait_for(get_file_system().get_statistics()).eviction_count, 1U);
}

TEST_F(RecoveryTest, LostMgsDoesNotStopIo) {
  get_file_system();
  wait_for(cluster.stop_target("MGS"));
  EXPECT_EQ(read_file("a"), contents);

  wait_for(cluster.restart_target("MGS"));
  const std::string index = std::to_string(wait_for(cluster.add_ost()));
  wait_for(tree.create_file(index, {.layout = "-i " + index, .data = contents}));
  EXPECT_EQ(read_file(index), contents);
  EXPECT_EQ(wait_for(get_file_system().get_statistics()).eviction_count, 0U);
}

}  // namespace
}  // namespace ulnet::fs
