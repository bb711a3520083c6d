// Nodes that exist for the duration of one command.
#pragma once

#include <span>
#include <ulnet/node.hpp>
#include <vector>

#include "config/node_options.hpp"

namespace ulnet::probe {

using config::NodeOptions;

/// Returns the Config of a one-shot node with the NIDs `sources`, and the routes and peers that are
/// usable from them. Routes come from the flags, the files, and kernel LNet.
Config make_one_shot_config(std::vector<Nid> sources, const NodeOptions& options);

/// Selects the source NID of a one-shot node: a NID from the files on the next hop's net, or else
/// the result of choose_source().
class SourceSelector {
 public:
  explicit SourceSelector(const NodeOptions& options);
  [[nodiscard]] Result<Nid> select_source(const Nid& peer) const;
  [[nodiscard]] bool has_route(Net net) const;

 private:
  /// The NIDs and routes from the files, and the routes from the flags and kernel LNet.
  Config host_config_;
};

// Both functions use `options.config.nids` if it is not empty.

/// Starts a node for the first of `peers` that has a usable source NID.
Result<Node> start_node_for_any_peer(const NodeOptions& options, std::span<const Nid> peers);
/// Starts a node with a source NID for each net of `peers` that this host can reach.
Result<Node> start_node_for_all_peers(const NodeOptions& options, std::span<const Nid> peers);

}  // namespace ulnet::probe
