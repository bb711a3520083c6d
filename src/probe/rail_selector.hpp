// Selects the local NID from which a diagnosis reaches each neighbour.
#pragma once

#include <map>
#include <ulnet/node.hpp>
#include <vector>

#include "probe/one_shot.hpp"

namespace ulnet::probe {

/// A local NID, and the node that has it.
struct LocalRail {
  const Node* node = nullptr;
  Nid source;
};

/// A one-shot node has one NID, but a client of this host would have one on each subnet. So this
/// starts a further node for each rail that needs another source address.
class RailSelector {
 public:
  /// If `is_node_complete`, uses only the NIDs and routes of `node`.
  RailSelector(const Node& node, const NodeOptions& options, bool is_node_complete);

  /// Returns true if this host is configured for the net of `peer`.
  [[nodiscard]] bool is_neighbour(const Nid& peer) const;
  /// Returns the gateways to `net`.
  [[nodiscard]] std::vector<Nid> get_gateways(Net net) const;
  /// Fails with Errc::no_route if `peer` is not a neighbour.
  Result<LocalRail> select_rail(const Nid& peer);

 private:
  const Node& node_;
  const NodeOptions& options_;
  bool is_node_complete_;
  SourceSelector source_selector_;
  /// At least one NID on each local net.
  std::vector<Nid> local_net_nids_;
  /// The NIDs of `node_` that may be used. The daemon may have more than `--source` lists.
  std::vector<Nid> sources_;
  std::vector<Route> routes_;
  std::map<Nid, Result<Node>> nodes_by_source_;
};

}  // namespace ulnet::probe
