#include "cli/commands/commands.hpp"

#include <algorithm>
#include <array>

namespace ulnet::cli {
namespace {

enum class Scope : std::uint8_t { anywhere, outside_daemon };

struct Command {
  const char* name = nullptr;
  const char* help = nullptr;
  DeclareFunction* declare = nullptr;
  Scope scope = Scope::anywhere;
};

constexpr auto commands = std::to_array<Command>({
    {"serve", "Run a node or a router", declare_serve, Scope::outside_daemon},
    {"ping", "Query the NIDs of peers and measure the round-trip time", declare_ping},
    {"selftest", "Load-test kernel and ulnet nodes", declare_selftest},
    {"fs", "Read or query a Lustre file system without mounting it", declare_fs},
    {"doctor", "Diagnose connectivity to a node or a file system", declare_doctor},
    {"net", "Add, remove and show a running node's interfaces", declare_net},
    {"peer", "Add, remove and show a running node's peers", declare_peer},
    {"route", "Add, remove and show a running node's routes", declare_route},
    {"discover", "Ping peers from a running node and add them to its peer table", declare_discover},
    {"routing", "Show a running router's buffers", declare_routing},
    {"stats", "Show or reset a running node's counters", declare_stats},
    {"global", "Show a running node's settings", declare_global},
    {"set", "Change a running node's settings", declare_set},
    {"import", "Apply configuration files to a running node", declare_import},
    {"export", "Write a running node's state in lnet.conf format", declare_export},
    {"list_nids", "Print a running node's NIDs, like `lctl list_nids`", declare_list_nids},
    {"stacks", "Print the stack trace of each thread of a running node", declare_stacks},
    {"config", "Inspect configuration files without a running node", declare_config,
     Scope::outside_daemon},
    {"triage", "Analyze a hang report from Linux, crash(8) or ulnet", declare_triage,
     Scope::outside_daemon},
    {"generate", "Print the manual page or shell completion", declare_generate,
     Scope::outside_daemon},
});

/// Declares flags only for a command that appears in the arguments: declaring all of them takes
/// longer than most commands run.
void add_command(const Command& command, Flags program, Caller& caller) {
  program.set_resolver(caller.resolver);
  const Flags flags = program.add_subcommand(command.name, command.help);
  const auto is_requested = [&](const std::string& argument) {
    return argument == command.name || argument == "generate";
  };
  if (std::ranges::any_of(caller.arguments, is_requested)) command.declare(flags, caller);
}

}  // namespace

void add_all_commands(Flags program, Caller& caller) {
  caller.add_control_option(program);
  for (const Command& command : commands) add_command(command, program, caller);
}

void add_daemon_commands(Flags program, Caller& caller) {
  caller.add_control_option(program);
  for (const Command& command : commands) {
    if (command.scope == Scope::anywhere) add_command(command, program, caller);
  }
}

}  // namespace ulnet::cli
