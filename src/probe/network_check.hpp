// The findings about the network paths to a set of nodes.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "probe/finding.hpp"
#include "probe/network_survey.hpp"

namespace ulnet::probe {

/// Reports each rail and each advertised NID once, however many of the nodes share it.
class NetworkCheck {
 public:
  NetworkCheck(const Node& node, const NodeOptions& options, bool is_node_complete)
      : survey_(node, options, is_node_complete) {}

  /// Checks the nodes at those of `nids` that were not checked before. Blocks.
  Findings check_nodes(std::span<const Nid> nids, const lustre::Deadline& deadline);

  /// Returns the local node to which `nid` replied on a path that is not known to lose large
  /// packets, or null.
  [[nodiscard]] const Node* find_working_node(const Nid& nid) const;

 private:
  void add_payload_findings(const Nid& nid);
  void add_routed_findings(const Nid& nid);
  void add_advertised_findings(const Nid& nid, bool is_gateway);
  [[nodiscard]] Finding check_advertised_nid(const PeerInfo::Interface& interface,
                                             const Nid& owner_nid) const;
  [[nodiscard]] std::optional<std::string> find_path_failure(const Nid& nid,
                                                             const Nid& owner_nid) const;

  NetworkSurvey survey_;
  Findings findings_;
  std::set<Nid> reported_nodes_;
  std::set<Nid> reported_payloads_;
  std::set<Nid> reported_advertised_nids_;
};

}  // namespace ulnet::probe
