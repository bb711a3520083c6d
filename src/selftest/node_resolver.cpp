#include "selftest/node_resolver.hpp"

#include <algorithm>
#include <ranges>
#include <stop_token>
#include <ulnet/task.hpp>
#include <utility>
#include <vector>

namespace ulnet::selftest {
namespace {

class NodeResolver {
 public:
  NodeResolver(const ConsoleContext& context, const std::set<Nid>& nids)
      : context_(context), unresolved_nids_(nids) {}

  ResolvedNodes run() {
    std::set<Nid> targets = unresolved_nids_;
    const auto is_requested = [this](const Nid& nid) { return unresolved_nids_.contains(nid); };
    for (const PeerInfo& peer : context_.node.peers()) {
      const auto nids = peer.interfaces | std::views::transform(&PeerInfo::Interface::nid);
      if (std::ranges::any_of(nids, is_requested)) targets.insert_range(nids);
    }
    std::vector<Task<>> pings;
    pings.reserve(targets.size());
    for (const Nid& target : targets) pings.push_back(ping_target(target));
    context_.node.worker().run(when_all(std::move(pings)));
    return std::move(nodes_);
  }

 private:
  Task<> ping_target(Nid target) {
    const Limits limits{.timeout = context_.get_initial_timeout(target), .stop = &stop_token_};
    const auto info = co_await context_.node.worker().ping(target, limits);
    if (!info) {
      nodes_.try_emplace(target, fail(info.error()));
      co_return;
    }
    const ResolvedNode resolved{.control_nid = target, .info = *info};
    nodes_.insert_or_assign(target, resolved);
    unresolved_nids_.erase(target);
    for (const auto& [nid, is_up] : info->interfaces) {
      if (find_peer_info(nodes_, nid) == nullptr) nodes_.insert_or_assign(nid, resolved);
      unresolved_nids_.erase(nid);
    }
    if (unresolved_nids_.empty()) stop_source_.request_stop();
  }

  const ConsoleContext& context_;
  std::set<Nid> unresolved_nids_;
  ResolvedNodes nodes_;
  std::stop_source stop_source_;
  std::stop_token stop_token_ = stop_source_.get_token();
};

}  // namespace

ResolvedNodes resolve_nodes(const ConsoleContext& context, const std::set<Nid>& nids) {
  return NodeResolver(context, nids).run();
}

const PeerInfo* find_peer_info(const ResolvedNodes& nodes, const Nid& nid) {
  const auto entry = nodes.find(nid);
  return entry != nodes.end() && entry->second ? &entry->second->info : nullptr;
}

Nid get_primary_nid(const ResolvedNodes& nodes, const Nid& nid) {
  const PeerInfo* const info = find_peer_info(nodes, nid);
  return info != nullptr ? info->primary : nid;
}

}  // namespace ulnet::selftest
