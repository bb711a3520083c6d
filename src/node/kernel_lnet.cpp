#include "node/kernel_lnet.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <ulnet/error.hpp>
#include <utility>

namespace ulnet::node {
namespace {

namespace fs = std::filesystem;

std::optional<std::vector<Nid>> read_nids(const fs::path& root) {
  std::error_code error;
  std::vector<Nid> nids;
  if (!fs::exists(root / "sys/module/lnet", error)) return nids;

  const fs::path debugfs = root / "sys/kernel/debug";
  std::ifstream table(debugfs / "lnet/nis");
  if (!table) {
    // The file exists only while LNet is configured; its directory exists while the module is
    // loaded.
    const bool is_readable = fs::exists(debugfs / "lnet", error);
    const bool unconfigured = is_readable && !fs::exists(debugfs / "lnet/nis", error) && !error;
    return unconfigured ? std::optional(nids) : std::nullopt;
  }
  for (std::string line; std::getline(table, line);) {
    if (const auto nid = Nid::parse(line.substr(0, line.find(' ')))) nids.push_back(*nid);
  }
  return table.bad() ? std::nullopt : std::optional(nids);
}

/// Returns the first word of a module parameter, or an empty string.
std::string read_parameter(const fs::path& root, std::string_view name) {
  std::string value;
  std::ifstream(root / "sys/module/lnet/parameters" / name) >> value;
  return value;
}

}  // namespace

KernelLnet::KernelLnet(fs::path root) : root_(std::move(root)), nids_(read_nids(root_)) {}

KernelLnet::Use KernelLnet::get_use(const Nid& nid) const {
  if (nids_) return std::ranges::contains(*nids_, nid) ? Use::used : Use::unused;
  const bool is_tcp = nid.net().type == NetType::tcp;
  std::error_code error;
  if (!fs::exists(root_ / "sys/module" / (is_tcp ? "ksocklnd" : "ko2iblnd"), error)) {
    return Use::unused;
  }
  return is_tcp && read_parameter(root_, "accept") != "none" ? Use::used_if_listening
                                                             : Use::unknown;
}

std::vector<Route> KernelLnet::read_routes() const {
  std::vector<Route> routes;
  std::ifstream table(root_ / "sys/kernel/debug/lnet/routes");
  for (std::string line; std::getline(table, line);) {
    std::string net_text;
    int hop_count = 0;
    std::uint32_t priority = 0;
    std::string state;
    std::string gateway_text;
    std::istringstream(line) >> net_text >> hop_count >> priority >> state >> gateway_text;
    const auto net = Net::parse(net_text);
    const auto gateway = Nid::parse(gateway_text);
    if (!net || !gateway) continue;
    Route& route =
        routes.emplace_back(Route{.net = *net, .gateway = *gateway, .priority = priority});
    if (hop_count > 0) route.hops = static_cast<std::uint8_t>(hop_count);
  }
  return routes;
}

}  // namespace ulnet::node
