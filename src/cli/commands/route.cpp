// ulnet route add|del|show

#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/control_command.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

using daemon::Daemon;
using daemon::Notes;

struct RouteOptions : daemon::RouteRequest {
  std::string health_sensitivity;
  daemon::Detail detail{};
};

void add_net_and_gateway_options(Flags flags, RouteOptions& options, bool needs_net,
                                 bool needs_gateway) {
  flags.add_option(
      {.name = "--net", .value_name = "NET", .help = "Remote net", .required = needs_net},
      options.net, Net::parse);
  add_nids_option(flags,
                  {.name = "--gateway",
                   .value_name = "NIDS",
                   .help = "Gateway NIDs, or ranges such as 192.0.2.[1-4]@tcp",
                   .required = needs_gateway},
                  options.gateways);
}

void add_hop_and_priority_options(Flags flags, RouteOptions& options, bool is_filter) {
  flags.add_option({.name = "--hop,--hop-count",
                    .value_name = "N",
                    .help = "Number of routers on the path, or -1 if unknown",
                    .default_value = is_filter ? "any" : "-1"},
                   options.hops, [](std::string_view text) {
                     return text == "-1" ? Result<std::uint64_t>(0)
                                         : make_integer_parser(1, 255)(text);
                   });
  flags.add_option({.name = "--priority",
                    .value_name = "N",
                    .help = "Route priority; lower values are preferred",
                    .default_value = is_filter ? "any" : "0"},
                   options.priority, make_integer_parser(0, UINT32_MAX));
}

}  // namespace

void declare_route(Flags route, Caller& caller) {
  const auto options = std::make_shared<RouteOptions>();

  ControlCommand add_command(route.add_subcommand("add", "Add routes to a remote net"), caller,
                             "route", "add");
  add_net_and_gateway_options(add_command.flags, *options, /*needs_net=*/true,
                              /*needs_gateway=*/true);
  add_hop_and_priority_options(add_command.flags, *options, /*is_filter=*/false);
  add_command.flags.add_option(
      {.name = "--health_sensitivity", .value_name = "N", .help = "Ignored, with a warning"},
      options->health_sensitivity, parse_string);
  add_command.set_change_action([options](Daemon& daemon, Notes& notes) {
    if (!options->health_sensitivity.empty()) {
      notes.emplace_back("ulnet does not use health_sensitivity");
    }
    return handle_add(daemon, *options);
  });

  ControlCommand del_command(
      route.add_subcommand("del", "Remove the routes to a net, or only those through --gateway"),
      caller, "route", "del");
  add_net_and_gateway_options(del_command.flags, *options, /*needs_net=*/true,
                              /*needs_gateway=*/false);
  del_command.set_change_action(
      [options](Daemon& daemon, Notes& notes) { return handle_remove(daemon, *options, notes); });

  ControlCommand show_command(route.add_subcommand("show", "List routes; -v adds their state"),
                              caller, "route", "show");
  add_net_and_gateway_options(show_command.flags, *options, /*needs_net=*/false,
                              /*needs_gateway=*/false);
  add_hop_and_priority_options(show_command.flags, *options, /*is_filter=*/true);
  show_command.add_verbose_option(options->detail);
  show_command.set_show_action([options](Daemon& daemon) {
    daemon::Reply reply;
    add_route_list(reply, daemon, options->detail, options->make_filter());
    return reply;
  });
}

}  // namespace ulnet::cli
