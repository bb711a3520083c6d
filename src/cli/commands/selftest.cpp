// ulnet selftest: load-tests kernel and ulnet nodes, as `lst` does.
#include <algorithm>
#include <memory>
#include <ulnet/format.hpp>
#include <ulnet/nid_range.hpp>

#include "base/text.hpp"
#include "cli/callers/hosted_command.hpp"
#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/program/values.hpp"
#include "cli/reports/selftest_common.hpp"
#include "cli/reports/selftest_formats.hpp"

namespace ulnet::cli {
namespace {

using probe::SelftestObserver;
using probe::SelftestPlan;
using selftest::Check;
using selftest::Kind;

struct SelftestCommandOptions {
  SelftestPlan plan;
  NodeOptions node;
  bool json = false;
  std::string report_path;
};

/// Updates one terminal line with the progress. In a sweep, also prints one line per workload.
SelftestObserver make_progress_display(const SelftestPlan& plan, Caller& caller) {
  // Line wrapping is disabled while printing, because only a wrapped line's last row is erasable.
  const auto show_line = [&caller](const std::string& line) {
    caller.print_error(std::format("\r\033[K\033[?7l{}\033[?7h", line));
  };
  const auto format_rates = [](Kind kind, const selftest::Rate& rate, std::uint64_t errors) {
    return std::format("{} RPC/s, {}{} errors", format_number(rate.rpcs_per_second),
                       kind == Kind::ping ? "" : format_number(rate.mib_per_second) + " MiB/s, ",
                       errors);
  };
  const auto on_reading = [=](const selftest::Workload& workload,
                              const selftest::Measurement& measurement) {
    show_line(std::format("{:3.0f} s  {}  ({})", base::to_seconds(measurement.elapsed),
                          format_rates(workload.kind, measurement.rate, measurement.errors),
                          describe(workload)));
  };
  const auto on_round = [=](const selftest::Workload& workload, std::size_t number,
                            std::size_t round_count) {
    show_line(std::format("round {} of {}  ({})", number, round_count, describe(workload)));
  };
  const auto on_finished =
      [=, &caller, is_sweep = plan.get_workloads().size() > 1](const SelftestOutcome& outcome) {
        show_line("");
        if (!is_sweep) return;
        caller.print_error(std::format(
            "{}: {}\n", describe(outcome.workload),
            format_rates(outcome.workload.kind, outcome.get_rate(), outcome.get_error_count())));
      };
  return {.on_reading = on_reading, .on_round = on_round, .on_finished = on_finished};
}

void warn_of_local_servers(const SelftestPlan& plan, const Node& node, Caller& caller) {
  if (plan.matrix || !plan.clients.empty()) return;
  for (const Nid& nid : node.nids()) {
    if (!std::ranges::contains(plan.servers, nid)) continue;
    caller.print_warnings({std::format(
        "server {} is a NID of the client, so its traffic does not cross the network", nid)});
  }
}

ExitStatus run_tests(const SelftestCommandOptions& options, Caller& caller) {
  const std::stop_token stop = caller.get_stop_token();
  const auto node = get_or_start_node(
      caller, [&] { return probe::start_console_node(options.plan, options.node); });
  if (!node) return caller.report_error(node.error());
  warn_of_local_servers(options.plan, **node, caller);
  const auto run = run_selftest(
      **node, options.plan, stop,
      caller.has_terminal() ? make_progress_display(options.plan, caller) : SelftestObserver());
  if (!run) return caller.report_error(run.error());

  Result<void> save_result;
  if (!options.report_path.empty()) {
    save_result = caller.save_file(options.report_path, to_html(*run));
  }
  caller.print(options.json ? cli::to_json(*run) : to_text(*run));
  for (const std::string& line : list_problems(*run)) caller.report_error({.message = line});
  if (!save_result) return caller.report_error(save_result.error());
  return run->has_passed() ? ExitStatus::success : ExitStatus::failure;
}

/// Returns an upper bound for the memory that the console's own node needs as a client.
std::size_t estimate_local_memory(const SelftestPlan& plan) {
  if (!plan.matrix && !plan.clients.empty()) return 0;
  std::size_t bytes_per_server = 0;
  for (selftest::Workload workload : plan.get_workloads()) {
    // A matrix probes one server at a time, in both directions.
    if (plan.matrix && workload.kind == Kind::write) workload.kind = Kind::read;
    bytes_per_server =
        std::max(bytes_per_server, workload.concurrency * get_client_bytes_per_rpc(workload));
  }
  return (plan.matrix ? 1 : plan.servers.size()) * bytes_per_server;
}

ExitStatus run_command(const SelftestCommandOptions& options, Caller& caller) {
  if (const auto valid = validate_plan(options.plan); !valid) {
    caller.report_error(valid.error());
    return ExitStatus::usage;
  }
  const std::vector<Nid> peers = options.plan.get_nids();
  return run_hosted(caller,
                    {.node = options.node,
                     .peers = peers,
                     .output_path = options.report_path,
                     .prefers_daemon = options.node.config.nids.empty(),
                     .memory_bytes = estimate_local_memory(options.plan)},
                    [&] { return run_tests(options, caller); });
}

Result<selftest::Distribution> parse_distribution(std::string_view text) {
  const auto numbers = make_list_parser(make_integer_parser(1, default_nid_limit), ':')(text);
  if (!numbers || numbers->size() != 2) {
    return fail(Errc::invalid_argument,
                std::format("{:?} is not a pair of positive integers, such as 1:1 or 4:2", text));
  }
  return selftest::Distribution{.clients = numbers->front(), .servers = numbers->back()};
}

void add_node_options(Flags flags, SelftestCommandOptions& options, Caller& caller) {
  SelftestPlan& plan = options.plan;
  add_nids_option(flags,
                  {.name = "--to",
                   .value_name = "NIDS",
                   .help = "Server group: NIDs, or ranges such as 192.0.2.[1-9]@tcp",
                   .required = true},
                  plan.servers);
  add_nids_option(flags,
                  {.name = "--from",
                   .value_name = "NIDS",
                   .help = "Client group",
                   .default_value = "this process, or the server group with --matrix"},
                  plan.clients);
  add_nids_option(flags,
                  {.name = "--source",
                   .value_name = "NID",
                   .help = "NID of the console",
                   .default_value = default_source_help},
                  options.node.config.nids);
  flags.add_option({.name = "--distribute",
                    .value_name = "A:B",
                    .help = "Assign each A clients to the next B servers",
                    .default_value = "1:B, with the smallest B that uses every server"},
                   plan.distribution, parse_distribution);
  add_node_flags(flags, options.node, caller);
  add_workers_option(flags, options.node.config);
  flags.add_option({.name = "--timeout",
                    .value_name = "SECONDS",
                    .help = "Timeout of each console RPC",
                    .default_value = format_seconds_value(plan.console.timeout)},
                   plan.console.timeout, parse_seconds);
  flags.add_flag("--force", "Replace another console's session on the test nodes",
                 plan.console.force);
}

void add_load_options(Flags flags, SelftestPlan& plan) {
  flags.add_option({.name = "--size",
                    .value_name = "BYTES,...",
                    .help = "Bulk size of each RPC: a multiple of 8, at most 1M",
                    .default_value = format_size_value(plan.sizes.front())},
                   plan.sizes, make_list_parser(make_size_parser(8, max_payload_bytes)));
  flags.add_option({.name = "--concurrency",
                    .value_name = "N,...",
                    .help = "RPCs in flight from each client to each of its servers",
                    .default_value = std::to_string(plan.concurrencies.front())},
                   plan.concurrencies,
                   make_list_parser(make_integer_parser(1, selftest::max_concurrency)));
  flags.add_option({.name = "--seconds",
                    .value_name = "S",
                    .help = "Duration of each test",
                    .default_value = format_seconds_value(plan.duration)},
                   plan.duration, parse_seconds);
  flags.add_option({.name = "--check",
                    .value_name = "none|simple|full",
                    .help = "Bulk data check",
                    .default_value = std::string(get_name(plan.check))},
                   plan.check,
                   make_choice_parser<Check>(
                       {{"none", Check::none}, {"simple", Check::simple}, {"full", Check::full}}));
  flags.add_flag("--matrix", "Test each client-server pair, and report slow and dead pairs",
                 plan.matrix);
  flags.add_option({.name = "--parallel",
                    .value_name = "N",
                    .help = "Maximum concurrent pairs with --matrix",
                    .default_value = "all pairs that share no node"},
                   plan.parallel, make_integer_parser(1, selftest::max_pairs));
  flags.add_option({.name = "--slow",
                    .value_name = "PERCENT",
                    .help = "Report a pair as slow below this percentage of the typical rate",
                    .default_value = std::to_string(plan.slow_percent)},
                   plan.slow_percent, make_integer_parser(0, 100));
}

void add_test_command(Flags command, Caller& caller, Kind kind, const std::string& help) {
  const auto options = std::make_shared<SelftestCommandOptions>();
  options->plan.kind = kind;
  Flags flags = command.add_subcommand(std::string(get_name(kind)), help);
  add_node_options(flags, *options, caller);
  add_load_options(flags, options->plan);
  flags.add_flag("--json", "Print JSON", options->json);
  flags.add_option(
      {.name = "--report", .value_name = "FILE.html", .help = "Also write an HTML report"},
      options->report_path, parse_string);
  flags.set_action([options, &caller] { return run_command(*options, caller); });
}

}  // namespace

void declare_selftest(Flags command, Caller& caller) {
  add_test_command(command, caller, Kind::ping, "Measure the rate and latency of ping RPCs");
  add_test_command(command, caller, Kind::read,
                   "Run a brw read test: bulk data from the servers to the clients");
  add_test_command(command, caller, Kind::write,
                   "Run a brw write test: bulk data from the clients to the servers");
}

}  // namespace ulnet::cli
