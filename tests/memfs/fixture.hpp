// A cluster, for tests that do not use the file system client.
#pragma once

#include <ulnet/fs/error.hpp>

#include "memfs/cluster.hpp"
#include "support/nodes.hpp"

namespace ulnet::memfs {

using test::require_value;

class ClusterTest : public testing::Test {
 protected:
  explicit ClusterTest(const Options& options = {.mdt_count = 2, .ost_count = 3})
      : cluster(require_value(Cluster::start(node, options))) {}

  /// Returns the errno of `operation`, or 0.
  template <class T>
  static int wait_for_errno(fs::Operation<T> operation) {
    const Result<T> result = std::move(operation).wait();
    return result ? 0 : fs::get_errno(result.error());
  }
  Report get_report() { return require_value(cluster.get_report().wait()); }

  Node node = test::start_node();
  Cluster cluster;
  const Tree tree = cluster.get_tree();
};

}  // namespace ulnet::memfs
