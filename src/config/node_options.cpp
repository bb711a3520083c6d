#include "config/node_options.hpp"

#include <utility>

namespace ulnet::config {

Result<Config> make_server_config(const NodeOptions& options) {
  Config config = options.config;
  std::vector<std::string> notes = options.notes;
  if (config.nids.empty()) {
    for (const Result<Nid>& nid : get_site_nids(options.site, notes)) {
      if (!nid) return fail(nid.error());
      config.nids.push_back(*nid);
    }
  } else if (!options.site.nets.empty()) {
    notes.emplace_back("--nid overrides the nets in the configuration files");
  }
  // Routes from flags are appended last, so that they override routes from files.
  const std::vector<Route> flag_routes = std::exchange(config.routes, {});
  apply_routes_and_peers(options.site, config, notes);
  config.routes.append_range(flag_routes);
  for (const std::string& note : notes) config.log(LogLevel::warning, note);
  return config;
}

}  // namespace ulnet::config
