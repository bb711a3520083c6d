#include "tree/walker.hpp"

#include <format>

#include "fs/fixture.hpp"

namespace ulnet::fs {
namespace {

namespace walking = ulnet::tree;

constexpr std::uint32_t read_page_opcode = 37;

class WalkerTest : public FileSystemTest {
 protected:
  /// Returns a line for each event: `+` and `-` mark `enter` and `leave`, and `!` an errno.
  std::vector<std::string> walk(const std::string& path, walking::Options options = {}) {
    walking::Walker walker(get_file_system(), root, {{path, path}}, std::move(options));
    walking::PathTracker paths;
    std::vector<std::string> events;
    for (auto batch = wait_for(walker.read()); !batch.empty(); batch = wait_for(walker.read())) {
      for (const walking::Entry& entry : batch) {
        events.push_back(std::string_view(" +-")[std::to_underlying(entry.event)] +
                         paths.update(entry));
        if (entry.error) events.back() += std::format(" !{}", get_errno(*entry.error));
      }
    }
    return events;
  }

  /// Returns the number of entries.
  std::size_t create_tree(const std::string& path, int depth) {
    wait_for(tree.create_directory(path));
    std::size_t count = 1;
    for (int index = 0; index < 3; ++index, ++count) {
      wait_for(tree.create_symbolic_link(std::format("{}/link{}", path, index), "."));
      if (depth > 0) count += create_tree(std::format("{}/{}", path, index), depth - 1);
    }
    return count;
  }
};

Task<> count_visit(std::size_t& count, walking::Entry& /*entry*/, const Context& /*context*/) {
  ++count;
  co_return;
}

TEST_F(WalkerTest, YieldsTheSameEventsWhenItDropsItsReadAhead) {
  client_options.cache_bytes = 0;
  const std::size_t entry_count = create_tree("top", 2);
  std::size_t visit_count = 0;
  const auto visit = std::bind_front(count_visit, std::ref(visit_count));
  const std::vector<std::string> expected = walk("top", {.visit = visit});
  EXPECT_EQ(visit_count, entry_count);
  const std::uint64_t read_count = get_report().get_rpc_count(read_page_opcode);

  wait_for(cluster.reset_counts());
  EXPECT_EQ(walk("top", {.visit = visit, .max_buffered_entry_count = 2}), expected);
  EXPECT_GT(get_report().get_rpc_count(read_page_opcode), read_count);
}

TEST_F(WalkerTest, ReportsACycleAndContinues) {
  const Fid top = wait_for(tree.create_directory("top"));
  wait_for(tree.create_directory("top/a"));
  wait_for(tree.add_raw_entry("top/a", "up", top, S_IFDIR));
  EXPECT_THAT(walk("top"),
              testing::ElementsAre("+top", "+top/a", "+top/a/up",
                                   std::format("-top/a/up !{}", ELOOP), "-top/a", "-top"));
}

TEST_F(WalkerTest, ReadsSeveralDirectoriesAtOnce) {
  create_tree("top", 1);
  wait_for(cluster.inject_fault({.kind = memfs::Fault::Kind::hold_request,
                                 .opcode = read_page_opcode,
                                 .count = memfs::Fault::unlimited,
                                 .skip_count = 1}));
  std::stop_source stop;
  walking::Walker walker(get_file_system(), {root.credentials, stop.get_token()}, {{"top", "top"}},
                         {});
  EXPECT_EQ(wait_for(walker.read()).front().name, "top");
  EXPECT_TRUE(wait_for_report([](const memfs::Report& report) { return report.fault_count == 3; }));

  stop.request_stop();
  EXPECT_EQ(wait_for_errno(walker.read()), EINTR);
  wait_for(cluster.clear_faults());
}

}  // namespace
}  // namespace ulnet::fs
