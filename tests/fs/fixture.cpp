#include "fs/fixture.hpp"

#include <span>
#include <utility>

namespace ulnet::fs {
namespace {

Config make_server_config() {
  Config config = test::make_test_config(test::allocate_nid());
  config.nids.push_back(test::allocate_nid());
  config.discovery = false;
  return config;
}

memfs::Options add_failover_host(memfs::Options options, const Node& node) {
  for (const Nid& nid : node.nids()) options.hosts.push_back({nid});
  return options;
}

}  // namespace

std::vector<std::byte> to_bytes(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

Context make_user_context(std::uint32_t uid, std::uint32_t gid, std::vector<std::uint32_t> groups) {
  return {Credentials(uid, gid, std::move(groups), 0)};
}

std::vector<std::byte> read_to_end(File& file) {
  constexpr std::size_t chunk_bytes = std::size_t{1} << 20U;
  std::vector<std::byte> data;
  for (std::size_t read_bytes = chunk_bytes; read_bytes == chunk_bytes;) {
    const std::size_t offset = data.size();
    data.resize(offset + chunk_bytes);
    read_bytes = wait_for(file.read(offset, std::span(data).subspan(offset)));
    data.resize(offset + read_bytes);
  }
  return data;
}

FileSystemTest::FileSystemTest(const memfs::Options& server_options)
    : server_node(test::start_node(make_server_config())),
      cluster(test::require_value(
          memfs::Cluster::start(server_node, add_failover_host(server_options, server_node)))) {}

void FileSystemTest::TearDown() {
  wait_for(cluster.clear_faults());
  wait_for(tree.release_locks());
  file_system_.reset();
  const memfs::Report report = get_report();
  EXPECT_THAT(report.traps, testing::IsEmpty());
  EXPECT_EQ(report.eviction_count, 0U);
  EXPECT_EQ(report.open_handle_count + report.leaked_handle_count, 0U);
}

FileSystem& FileSystemTest::get_file_system() {
  if (!file_system_) file_system_ = connect(client_options);
  return *file_system_;
}

FileSystem FileSystemTest::connect(Options options, std::string subdirectory) {
  Address address = cluster.get_address();
  address.subdirectory = std::move(subdirectory);
  return wait_for(
      FileSystem::connect(client_node.worker(), root, std::move(address), std::move(options)));
}

bool FileSystemTest::wait_for_report(const std::function<bool(const memfs::Report&)>& condition) {
  return test::wait_until([&] { return condition(get_report()); });
}

std::vector<std::byte> FileSystemTest::read_file(const Location& location, OpenOptions options) {
  File file = wait_for(get_file_system().open(root, location, options));
  std::vector<std::byte> data = read_to_end(file);
  wait_for(file.close());
  return data;
}

}  // namespace ulnet::fs
