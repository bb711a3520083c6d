#include "fabric/static_config.hpp"

#include <utility>

namespace ulnet::fabric {
namespace {

/// Loopback messages have no network latency, so they get more credits than other messages.
constexpr std::size_t loopback_credits = 256;

}  // namespace

StaticConfig::StaticConfig(const Config& config, Sharing nid_sharing)
    : workers(config.workers),
      one_shot(config.one_shot),
      is_client(config.role == NodeRole::client),
      sharing(std::move(nid_sharing)),
      wait_for_interfaces(config.wait_for_interfaces),
      check_interval(config.check_interval),
      check_timeout(config.check_timeout),
      avoid_asym_router_failure(config.avoid_asym_router_failure),
      tcp(config.tcp),
      o2ib(config.o2ib),
      log(config.log),
      peer_credits_(config.peer_credits),
      interface_credits_(config.interface_credits),
      net_credits_(config.net_credits) {
  // The workers share interface credits equally, but each has its own loopback path.
  net_credits_[Nid::loopback().net()] = {.peer_credits = loopback_credits,
                                         .interface_credits = loopback_credits * workers};
}

NetCredits StaticConfig::get_net_credits(Net net) const {
  const auto position = net_credits_.find(net);
  return position != net_credits_.end() ? position->second : NetCredits{};
}

std::size_t StaticConfig::get_peer_credits(Net net) const {
  return get_net_credits(net).peer_credits.value_or(peer_credits_);
}

std::size_t StaticConfig::get_interface_credits(Net net) const {
  return get_net_credits(net).interface_credits.value_or(interface_credits_);
}

}  // namespace ulnet::fabric
