// ulnet config show: prints the effective configuration for a host.
#include <memory>
#include <print>
#include <ulnet/format.hpp>

#include "cli/commands/commands.hpp"
#include "cli/program/values.hpp"
#include "config/site_document.hpp"

namespace ulnet::cli {
namespace {

struct ConfigOptions {
  std::vector<std::string> paths;
  config::Host host;
  bool json = false;
};

/// lnetctl has no default interface, so lnet.conf must name it.
void fill_interface_names(config::Site& site, const config::Host& host) {
  for (config::Network& network : site.nets) {
    for (config::Interface& interface : network.interfaces) {
      if (interface.name.empty() && interface.nid) {
        interface.name = host.get_interface_name(*interface.nid);
      }
    }
  }
}

void print_lnet_conf(config::Site& site, const config::Host& host) {
  if (!site.module_only_options.empty()) {
    std::println("# These options have no lnet.conf equivalent; keep them in modprobe.d:");
  }
  for (const std::string& line : site.module_only_options) std::println("#   {}", line);
  fill_interface_names(site, host);
  std::print("{}", config::to_yaml(config::to_lnet_conf(site)));
}

ExitStatus show_config(const ConfigOptions& options, Caller& caller) {
  const config::Host host =
      options.host.addresses.empty() ? config::Host::get_local() : options.host;
  auto site = caller.read_site(options.paths, host);
  if (!site) return caller.report_error(site.error());

  std::vector<std::string> notes;
  Config node;
  config::apply_settings(*site, node, notes);
  for (const Result<Nid>& nid : config::get_site_nids(*site, notes)) {
    if (!nid) notes.push_back(nid.error().message);
  }
  caller.print_warnings(notes);
  if (options.json) {
    std::print("{}", config::to_json(config::to_summary(*site)));
  } else {
    print_lnet_conf(*site, host);
  }
  return ExitStatus::success;
}

}  // namespace

void declare_config(Flags config, Caller& caller) {
  const auto options = std::make_shared<ConfigOptions>();
  Flags flags =
      config.add_subcommand("show", "Print a host's effective configuration in lnet.conf format");
  flags.add_repeatable_option(
      {.name = "files",
       .value_name = "FILE",
       .help = "lnet.conf, modprobe.d or lnet_routes.conf files; - is standard input",
       .required = true},
      options->paths, parse_string);
  flags.add_repeatable_option({.name = "--host",
                               .value_name = "IFACE=ADDRESS",
                               .help = "Interface of the host; repeatable",
                               .default_value = "the local interfaces"},
                              options->host.addresses, config::HostAddress::parse);
  flags.add_flag("--json", "Print nets, routes, peers and routing as JSON", options->json);
  flags.set_action([options, &caller] { return show_config(*options, caller); });
}

}  // namespace ulnet::cli
