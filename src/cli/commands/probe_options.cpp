#include "cli/commands/probe_options.hpp"

#include "cli/callers/hosted_command.hpp"
#include "cli/program/values.hpp"
#include "probe/one_shot.hpp"

namespace ulnet::cli {

void add_probe_flags(Flags flags, ProbeOptions& options, Caller& caller) {
  add_source_option(flags, options.node);
  add_node_flags(flags, options.node, caller);
  flags.add_option({.name = "--timeout",
                    .value_name = "SECONDS",
                    .help = "Timeout for the whole command",
                    .default_value = format_seconds_value(options.timeout)},
                   options.timeout, parse_seconds);
  flags.add_flag("--json", "Print JSON", options.json);
}

ExitStatus run_probe(const ProbeOptions& options, Caller& caller,
                     const std::function<ExitStatus(const Result<const Node*>&,
                                                    const lustre::Deadline&)>& probe_function) {
  return run_hosted(caller, {.node = options.node, .peers = options.address.mgs_nids}, [&] {
    const lustre::Deadline deadline{.time = std::chrono::steady_clock::now() + options.timeout,
                                    .stop = caller.get_stop_token()};
    const auto node = get_or_start_node(caller, [&] {
      return probe::start_node_for_any_peer(options.node, options.address.mgs_nids);
    });
    return probe_function(node.transform([](const auto& shared) { return shared.get(); }),
                          deadline);
  });
}

}  // namespace ulnet::cli
