// Commands that apply to a running node as a whole.
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/control_command.hpp"
#include "cli/program/values.hpp"
#include "daemon/export.hpp"

namespace ulnet::cli {

using daemon::Daemon;
using daemon::Notes;

void declare_set(Flags flags, Caller& caller) {
  const auto setting = std::make_shared<std::pair<std::string, std::string>>();
  ControlCommand command(flags, caller, "global", "add");
  command.flags.add_option({.name = "name",
                            .value_name = "NAME",
                            .help = "routing, discovery, drop_asym_route, transaction_timeout, "
                                    "tiny_buffers, small_buffers or large_buffers",
                            .required = true},
                           setting->first, parse_string);
  command.flags.add_option(
      {.name = "value",
       .value_name = "VALUE",
       .help = "Integer value; for a Boolean setting, 1 enables and 0 disables",
       .required = true},
      setting->second, parse_string);
  command.set_change_action([setting](Daemon& daemon, Notes& notes) {
    return daemon::handle_set(daemon, setting->first, setting->second, notes);
  });
}

void declare_import(Flags flags, Caller& caller) {
  struct Options {
    std::vector<std::string> paths;
    bool add = false;
    bool remove = false;
  };
  const auto options = std::make_shared<Options>();
  ControlCommand command(flags, caller, "import", "add");
  command.flags.add_repeatable_option({.name = "files",
                                       .value_name = "FILE",
                                       .help = "lnet.conf, modprobe.d or lnet_routes.conf files",
                                       .default_value = "standard input"},
                                      options->paths, parse_string);
  command.flags.add_flag(
      "--add", "Add the nets, routes and peers in the files (the default action)", options->add);
  command.flags.add_flag("--del", "Remove the nets, routes and peers in the files",
                         options->remove);
  command.flags.set_action([options, command, &caller] {
    if (options->paths.empty()) options->paths = {"-"};
    for (const std::string& path : options->paths) {
      if (const auto file = caller.read_file(path); !file) return caller.report_error(file.error());
    }
    // Resolves the host names in the files for the daemon, which reports any error.
    if (caller.get_daemon() == nullptr) std::ignore = caller.read_site(options->paths);
    return command.run_change([&](Daemon& daemon, Notes& notes) -> Result<void> {
      if (options->add && options->remove) {
        return make_errno_error(EINVAL, "--add and --del are mutually exclusive");
      }
      return caller.read_site(options->paths).and_then([&](const config::Site& site) {
        return (options->remove ? daemon::remove_site : daemon::add_site)(daemon, site, notes);
      });
    });
  });
}

void declare_export(Flags flags, Caller& caller) {
  struct Options {
    std::string path;
    bool backup = false;
  };
  const auto options = std::make_shared<Options>();
  ControlCommand command(flags, caller, "export", "show");
  command.flags.add_option({.name = "file",
                            .value_name = "FILE",
                            .help = "Output file",
                            .default_value = "standard output"},
                           options->path, parse_string);
  command.flags.add_flag("-b,--backup", "Omit state, counters and discovered peers",
                         options->backup);
  command.flags.set_action([options, command] {
    return command.run_show(options->backup ? daemon::export_backup : daemon::export_state,
                            options->path == "-" ? "" : options->path);
  });
}

void declare_list_nids(Flags flags, Caller& caller) {
  struct Options {
    bool all = false;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  flags.add_option({.name = "scope", .value_name = "all", .help = "Include 0@lo"}, options->all,
                   make_choice_parser<bool>({{"all", true}}));
  caller.add_control_option(flags);
  flags.add_flag("--json", "Print JSON", options->json);
  flags.set_action([options, &caller] {
    return caller.run_in_daemon({}, [&](const Daemon& daemon) {
      std::vector<std::string> nids;
      if (options->all) nids.push_back(to_string(Nid::loopback()));
      for (const Nid& nid : daemon.node.nids()) nids.push_back(to_string(nid));
      caller.print(options->json
                       ? config::to_json({{"nids", nids}})
                       : std::format("{}{}", base::join(nids, "\n"), nids.empty() ? "" : "\n"));
      return ExitStatus::success;
    });
  });
}

/// Requires a trusted caller, because stack traces disclose the daemon's address space layout.
void declare_stacks(Flags flags, Caller& caller) {
  caller.add_control_option(flags);
  flags.set_action([&caller] {
    return caller.run_in_daemon({.level = DaemonAccess::Level::use}, [&](const Daemon& daemon) {
      caller.print(daemon.watchdog.stacks());
      return ExitStatus::success;
    });
  });
}

void declare_routing(Flags routing, Caller& caller) {
  ControlCommand(
      routing.add_subcommand("show", "Show the router buffer pools and whether routing is enabled"),
      caller, "routing", "show")
      .set_show_action([](Daemon& daemon) { return daemon::Reply(show_routing(daemon)); });
}

void declare_stats(Flags stats, Caller& caller) {
  ControlCommand(stats.add_subcommand("show", "Show the counters"), caller, "statistics", "show")
      .set_show_action([](Daemon& daemon) { return daemon::Reply(show_statistics(daemon)); });
  ControlCommand(stats.add_subcommand("reset", "Reset the counters to zero"), caller, "statistics",
                 "manage")
      .set_change_action([](Daemon& daemon, Notes&) {
        daemon.reset_statistics();
        return Result<void>();
      });
}

void declare_global(Flags global, Caller& caller) {
  ControlCommand(global.add_subcommand("show", "Show the global settings that ulnet supports"),
                 caller, "global", "show")
      .set_show_action([](Daemon& daemon) { return daemon::Reply(show_global(daemon)); });
}

}  // namespace ulnet::cli
