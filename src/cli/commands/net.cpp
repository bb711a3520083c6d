// ulnet net add|del|show
#include <algorithm>
#include <ulnet/format.hpp>

#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/control_command.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

using daemon::Daemon;
using daemon::Notes;

struct NetOptions : daemon::NetRequest {
  daemon::Detail detail{};
};

void add_net_option(Flags flags, NetOptions& options) {
  flags.add_option({.name = "--net", .value_name = "NET", .help = "Net name, such as tcp or o2ib1"},
                   options.net, Net::parse);
}

void add_interface_options(Flags flags, NetOptions& options) {
  add_net_option(flags, options);
  flags.add_option({.name = "--if", .value_name = "IFACE,...", .help = "Local interface names"},
                   options.interfaces, parse_string);
  add_nids_option(flags,
                  {.name = "--nid",
                   .value_name = "NID",
                   .help = "Local NID, as an alternative to --net and --if"},
                  options.nids);
}

void add_tunable_options(Flags flags, NetOptions& options) {
  for (std::string key : {"peer-timeout", "peer-credits", "peer-buffer-credits", "credits",
                          "conns-per-peer", "tos", "cpt"}) {
    const Flags::Option option{.name = "--" + key,
                               .value_name = "VALUE",
                               .help = "The lnetctl tunable; prints a warning if it has no effect"};
    std::ranges::replace(key, '-', '_');
    flags.add_option(option, [&options, key](const std::string& value) {
      options.tunables[key] = value;
      return Result<void>();
    });
  }
  flags.add_ignored_flag("--skip-mr-route-setup",
                         "Ignored: ulnet never changes the host's IP routes");
}

}  // namespace

void declare_net(Flags net, Caller& caller) {
  const auto options = std::make_shared<NetOptions>();

  ControlCommand add_command(net.add_subcommand("add", "Add interfaces"), caller, "net", "add");
  add_interface_options(add_command.flags, *options);
  add_command.flags.add_option({.name = "--ip2net",
                                .value_name = "RULES",
                                .help = "ip2nets rules, such as 'tcp1(eth0) 192.0.2.*'"},
                               options->ip2nets, parse_string);
  add_tunable_options(add_command.flags, *options);
  add_command.set_change_action(
      [options](Daemon& daemon, Notes& notes) { return handle_add(daemon, *options, notes); });

  ControlCommand del_command(net.add_subcommand("del", "Drain and remove interfaces"), caller,
                             "net", "del");
  add_interface_options(del_command.flags, *options);
  del_command.set_change_action(
      [options](Daemon& daemon, Notes& notes) { return handle_remove(daemon, *options, notes); });

  ControlCommand show_command(net.add_subcommand("show", "List nets and interfaces"), caller, "net",
                              "show");
  add_net_option(show_command.flags, *options);
  show_command.add_verbose_option(options->detail);
  show_command.set_show_action([options](Daemon& daemon) -> Result<daemon::Reply> {
    config::Document document = show_nets(daemon, options->detail, options->net);
    if (!document.front().empty()) return daemon::Reply(std::move(document));
    return make_errno_error(
        ENOENT, std::format("this node has no interface on net {}", options->net.value()));
  });
}

}  // namespace ulnet::cli
