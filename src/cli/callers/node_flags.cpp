#include "cli/callers/node_flags.hpp"

#include <format>
#include <memory>
#include <ulnet/nid_range.hpp>
#include <unordered_set>

#include "cli/program/values.hpp"
#include "daemon/daemon.hpp"

namespace ulnet::cli {

void add_node_flags(Flags flags, NodeOptions& options, Caller& caller,
                    const std::function<void()>& on_files_read) {
  Config& config = options.config;
  if (const daemon::Daemon* const daemon = caller.get_daemon()) config = daemon->initial_config;
  flags.add_repeatable_option(
      {.name = "--config",
       .value_name = "FILE",
       .help = "lnet.conf, modprobe.d or lnet_routes.conf file; repeatable"},
      [&, on_files_read](const std::vector<std::string>& paths) {
        return caller.read_site(paths).transform([&](config::Site site) {
          options.has_files = true;
          options.site = std::move(site);
          config::apply_settings(options.site, options.config, options.notes);
          if (on_files_read) on_files_read();
        });
      });
  caller.add_control_option(flags);
  flags.add_option({.name = "--port",
                    .value_name = "N",
                    .help = "TCP port of this node and its peers",
                    .default_value = std::to_string(config.tcp.port)},
                   config.tcp.port, make_integer_parser(1, 65535));
  flags.add_option({.name = "--o2ib-port",
                    .value_name = "N",
                    .help = "RDMA CM port of this node and its peers",
                    .default_value = std::to_string(config.o2ib.port)},
                   config.o2ib.port, make_integer_parser(1, 65535));
  flags.add_option({.name = "--o2ib-queue-depth",
                    .value_name = "N",
                    .help = "Maximum unread messages per RDMA connection",
                    .default_value = std::to_string(config.o2ib.queue_depth)},
                   config.o2ib.queue_depth, make_integer_parser(8, 255));
  flags.add_repeatable_option({.name = "--route",
                               .value_name = "NET=GATEWAY[,hops=N][,priority=N]",
                               .help = "Route to a remote net; repeatable"},
                              config.routes,
                              std::bind_front(&NidResolver::resolve_route, &caller.resolver));
}

void add_source_option(Flags flags, NodeOptions& options) {
  add_nids_option(flags,
                  {.name = "--source",
                   .value_name = "NID",
                   .help = "Source NID; repeatable for several nets",
                   .default_value = default_source_help},
                  options.config.nids);
}

void add_workers_option(Flags flags, Config& config) {
  flags.add_option({.name = "--workers",
                    .value_name = "N",
                    .help = "Number of worker threads",
                    .default_value = std::to_string(config.workers)},
                   config.workers, make_integer_parser(1, max_workers));
}

void add_accept_option(Flags flags, Config& config) {
  flags.add_option(
      {.name = "--accept",
       .value_name = "secure|all",
       .help = "Accept connections from source ports below 1024 (secure) or from any port (all)",
       .default_value = "secure"},
      [&config](const std::string& text) {
        return make_choice_parser<Accept>({{"secure", Accept::secure}, {"all", Accept::all}})(text)
            .transform([&](Accept accept) { config.tcp.accept = config.o2ib.accept = accept; });
      });
}

void add_nids_option(Flags flags, Flags::Option option, std::vector<Nid>& nids) {
  option.repeatable = true;
  const auto seen = std::make_shared<std::unordered_set<Nid>>();
  flags.add_option(option, [&nids, seen, flags](const std::string& text) -> Result<void> {
    const auto parsed_nids = flags.get_resolver().resolve_nids(text);
    if (!parsed_nids) return fail(parsed_nids.error());
    for (const Nid& nid : *parsed_nids) {
      if (seen->insert(nid).second) nids.push_back(nid);
    }
    if (nids.size() <= default_nid_limit) return {};
    return fail(Errc::invalid_argument,
                std::format("the list expands to more than {} NIDs", default_nid_limit));
  });
}

}  // namespace ulnet::cli
