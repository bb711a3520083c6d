#include "cli/commands/serve_options.hpp"

#include <algorithm>
#include <array>
#include <ulnet/format.hpp>

#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

constexpr Duration drain_margin = std::chrono::seconds(35);

constexpr auto exported_flags = std::to_array<std::string_view>(
    {"workers", "o2ib-queue-depth", "selftest", "selftest-memory", "selftest-timeout",
     "drain-timeout", "peers-check-interval", "metrics", "log-level", "log-format", "stall-limit"});

void apply_flags_from_files(Flags flags, NodeOptions& options) {
  for (const auto& [name, value] : options.site.serve_flags) {
    if (std::ranges::contains(exported_flags, name)) {
      flags.set_default_value("--" + name, value);
    } else {
      options.notes.push_back(std::format("ignoring the unknown `serve` setting {:?}", name));
    }
  }
}

Result<fs::Address> parse_file_system(std::string_view text, NidResolver& resolver) {
  auto address = fs::Address::resolve(text, resolver);
  if (!address || address->subdirectory.empty()) return address;
  return fail(Errc::invalid_argument, "expected a whole file system, without a subdirectory");
}

void add_selftest_options(Flags flags, ServeOptions& options) {
  flags.add_flag("--selftest", "Run as a test node for `lst` and `ulnet selftest`",
                 options.is_selftest_enabled);
  flags.add_option({.name = "--selftest-memory",
                    .value_name = "BYTES",
                    .help = "Memory limit for all selftest tests",
                    .default_value = format_size_value(options.selftest.memory_bytes)},
                   options.selftest.memory_bytes,
                   make_size_parser(1U << 21U, std::uint64_t{1} << 40U));
  flags.add_option({.name = "--selftest-timeout",
                    .value_name = "SECONDS",
                    .help = "Idle timeout of a selftest session",
                    .default_value = format_seconds_value(options.selftest.session_timeout)},
                   options.selftest.session_timeout, parse_seconds);
}

void add_monitoring_flags(Flags flags, ServeOptions& options) {
  using Format = daemon::LogOptions::Format;
  flags.add_option({.name = "--metrics",
                    .value_name = "ADDRESS:PORT",
                    .help = "Listen address for /metrics (Prometheus), /healthz and /readyz"},
                   options.metrics, parse_string);
  flags.add_option(
      {.name = "--log-level",
       .value_name = "info|warning",
       .help = "Minimum log level",
       .default_value = "info"},
      options.log.min_level,
      make_choice_parser<LogLevel>({{"info", LogLevel::info}, {"warning", LogLevel::warning}}));
  flags.add_option(
      {.name = "--log-format",
       .value_name = "plain|journal",
       .help = "Log line prefix: time and level (plain), or syslog priority (journal)",
       .default_value = "plain"},
      options.log.format,
      make_choice_parser<Format>({{"plain", Format::plain}, {"journal", Format::journal}}));
  flags.add_option({.name = "--stall-limit",
                    .value_name = "SECONDS",
                    .help = "Time without progress after which a thread is reported as stalled",
                    .default_value = format_seconds_value(options.stall_limit)},
                   options.stall_limit, parse_seconds);
}

void add_router_flags(Flags flags, ServeOptions& options) {
  Config& config = options.node.config;
  flags.add_flag("--routing", "Forward messages between the local nets", config.routing);
  for (const auto& [kind, limit] : {std::pair("tiny", &config.router.tiny_buffers),
                                    std::pair("small", &config.router.small_buffers),
                                    std::pair("large", &config.router.large_buffers)}) {
    flags.add_option({.name = std::format("--{}-buffers", kind),
                      .value_name = "N",
                      .help = std::format("Maximum number of {} router buffers", kind),
                      .default_value = std::to_string(*limit)},
                     *limit, make_integer_parser(1, std::uint64_t{1} << 24U));
  }
  flags.add_option({.name = "--drain-timeout",
                    .value_name = "SECONDS",
                    .help = "Maximum time that a router keeps forwarding after SIGTERM",
                    .default_value = format_seconds_value(options.get_drain_timeout())},
                   options.drain_timeout, parse_seconds);
  flags.add_option({.name = "--peers-check-interval",
                    .value_name = "SECONDS",
                    .help = "Longest alive_router_check_interval of this router's peers",
                    .default_value = format_seconds_value(config.router.peers_check_interval)},
                   config.router.peers_check_interval, parse_seconds);
}

}  // namespace

Duration ServeOptions::get_drain_timeout() const {
  return drain_timeout.value_or(node.config.router.peers_check_interval + drain_margin);
}

void add_serve_flags(Flags flags, ServeOptions& options, Caller& caller) {
  Config* const config = &options.node.config;
  add_nids_option(flags,
                  {.name = "--nid",
                   .value_name = "NID",
                   .help = "Local NID; repeatable, and the first is the primary NID"},
                  config->nids);
  add_node_flags(flags, options.node, caller,
                 [flags, &options] { apply_flags_from_files(flags, options.node); });
  add_workers_option(flags, *config);
  add_accept_option(flags, *config);
  flags.add_repeatable_option(
      {.name = "--peer",
       .value_name = "NID,NID...",
       .help = "NIDs of one Multi-Rail peer, primary NID first; repeatable"},
      config->peers,
      [&caller](std::string_view text) { return caller.resolver.resolve_nids(text); });
  flags.add_flag("--drop-asym-route",
                 "Drop messages from a router that is not a gateway to their source net",
                 config->drop_asym_route);
  flags.add_repeatable_option(
      {.name = "--allow-fs",
       .value_name = "MGSNID[:MGSNID]:/NAME",
       .help = "File system that other users may use through this node, as themselves; repeatable"},
      options.allowed_file_systems, std::bind_back(parse_file_system, std::ref(caller.resolver)));
  add_selftest_options(flags, options);
  add_router_flags(flags, options);
  add_monitoring_flags(flags, options);
}

std::map<std::string, std::string> get_exported_flags(Flags flags) {
  std::map<std::string, std::string> values;
  for (const std::string_view name : exported_flags) {
    if (auto value = flags.get_value(std::format("--{}", name))) {
      values.emplace(name, std::move(*value));
    }
  }
  return values;
}

}  // namespace ulnet::cli
