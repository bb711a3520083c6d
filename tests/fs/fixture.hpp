// In-memory servers, and a client that connects to them over loopback.
#pragma once

#include <gmock/gmock.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs.hpp>
#include <vector>

#include "memfs/cluster.hpp"
#include "support/nodes.hpp"

namespace ulnet::fs {

/// Returns the result of `operation`, or throws its error, which fails the test.
template <class T>
T wait_for(Operation<T> operation) {
  return test::require_value(std::move(operation).wait());
}

/// Returns the errno of `operation`, or 0 if it succeeds.
template <class T>
int wait_for_errno(Operation<T> operation) {
  const Result<T> result = std::move(operation).wait();
  return result ? 0 : get_errno(result.error());
}

std::vector<std::byte> to_bytes(std::string_view text);

/// Returns the context of a user with no capabilities.
Context make_user_context(std::uint32_t uid, std::uint32_t gid,
                          std::vector<std::uint32_t> groups = {});

/// Returns the contents of `file`, up to its end.
std::vector<std::byte> read_to_end(File& file);

/// A test fails if it hits a trap of the servers, is evicted for a fault of its own, or leaves a
/// handle open.
///
///   wait_for(tree.create_file("a", {.layout = "-c 2", .data = test::make_pattern(5000)}));
///   EXPECT_EQ(wait_for(get_file_system().stat(root, "a")).size_bytes, 5000U);
class FileSystemTest : public testing::Test {
 protected:
  /// A derived fixture can pass other options.
  explicit FileSystemTest(const memfs::Options& server_options = {.mdt_count = 2, .ost_count = 3});
  void TearDown() override;

  /// Returns the fixture's client. The first call connects it, with `client_options`.
  FileSystem& get_file_system();
  /// Connects a further client, which the test must destroy before it ends.
  FileSystem connect(Options options = {}, std::string subdirectory = {});

  memfs::Report get_report() { return wait_for(cluster.get_report()); }
  /// Polls the report. Returns false after a timeout that only bounds a failing test.
  [[nodiscard]] bool wait_for_report(const std::function<bool(const memfs::Report&)>& condition);

  /// Opens, reads and closes a file through the fixture's client.
  std::vector<std::byte> read_file(const Location& location, OpenOptions options = {});

  /// Has all capabilities.
  const Context root{Credentials(0, 0, {}, ~std::uint64_t{0})};
  /// The timeout only bounds a failing test.
  Options client_options{.timeout = std::chrono::seconds(60)};
  /// It has two NIDs, which appear to be separate servers. The configuration lists the second as
  /// the failover server of each target.
  Node server_node;
  Node client_node = test::start_node();
  memfs::Cluster cluster;
  const memfs::Tree tree = cluster.get_tree();

 private:
  std::optional<FileSystem> file_system_;
};

}  // namespace ulnet::fs
