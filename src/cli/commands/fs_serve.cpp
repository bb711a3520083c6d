// ulnet fs serve: serves a Lustre file system from memory.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <memory>
#include <ulnet/format.hpp>
#include <ulnet/fs/error.hpp>

#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/program/process.hpp"
#include "cli/program/values.hpp"
#include "daemon/log_writer.hpp"
#include "lustre/options/layout_options.hpp"
#include "memfs/loader.hpp"

namespace ulnet::cli {
namespace {

constexpr std::uint64_t max_mdt_count = 256;
constexpr std::uint64_t max_ost_count = 2000;
constexpr std::uint64_t min_capacity_bytes = std::uint64_t{1} << 20U;
constexpr std::uint64_t max_delay_milliseconds = 60000;
constexpr Duration fs_serve_exit_timeout = std::chrono::seconds(10);

struct FsServeOptions {
  NodeOptions node;
  memfs::Options cluster;
  std::string directory;
  memfs::LoadOptions load;
};

std::uint64_t get_host_memory_bytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
}

/// `ParseLayout` only validates.
template <auto ParseLayout>
Result<memfs::LayoutRule> parse_layout_rule(const std::string& text) {
  // The options may contain `=` too.
  const std::size_t separator = text.find("=-");
  if (separator == std::string::npos) {
    return fail(Errc::invalid_argument, std::format("expected GLOB=OPTIONS, got {:?}", text));
  }
  memfs::LayoutRule rule{.pattern = text.substr(0, separator),
                         .layout = text.substr(separator + 1)};
  return ParseLayout(rule.layout).transform([&rule](const auto& /*layout*/) { return rule; });
}

ExitStatus run_fs_serve(FsServeOptions& options, Caller& caller) {
  const bool has_rules = !options.load.file_rules.empty() || !options.load.directory_rules.empty();
  if (options.node.config.nids.empty() && !options.node.has_files) {
    report_error({.message = "--nid or --config is required"});
    return ExitStatus::usage;
  }
  if (has_rules && options.directory.empty()) {
    report_error({.message = "--setstripe and --setdirstripe need --load"});
    return ExitStatus::usage;
  }
  std::signal(SIGPIPE, SIG_IGN);
  const InterruptHandler interrupt(fs_serve_exit_timeout);
  const daemon::LogWriter log(STDERR_FILENO, {.min_level = LogLevel::warning});
  options.node.config.log = log.make_handler();
  options.cluster.on_warning = [write = log.make_rate_limited_handler()](std::string_view text) {
    write(LogLevel::warning, text);
  };
  const auto node = make_server_config(options.node).and_then(Node::start);
  if (!node) return report_error(node.error());
  auto cluster = memfs::Cluster::start(*node, options.cluster);
  if (!cluster) return report_error(cluster.error());

  options.load.stop = interrupt.get_token();
  Result<memfs::LoadTotals> totals;
  if (!options.directory.empty()) {
    totals = load_directory(*cluster, options.directory, options.load);
  }
  if (!totals && fs::get_errno(totals.error()) == ENOSPC) {
    totals.error().message += "; raise --capacity";
  }
  if (!totals) return report_error(totals.error());
  caller.print(std::format(
      "ready: {} has {} entries and {} bytes of data, in memory only: they end with this process\n",
      to_string(cluster->get_address()), totals->entry_count, totals->data_bytes));
  std::fflush(stdout);
  interrupt.wait();
  return ExitStatus::success;
}

void add_content_options(Flags flags, FsServeOptions& options) {
  flags.add_option({.name = "--capacity",
                    .value_name = "BYTES",
                    .help = "Memory limit for data and metadata",
                    .default_value = "half of the host's memory"},
                   options.cluster.capacity_bytes,
                   make_size_parser(min_capacity_bytes, std::uint64_t{1} << 50U));
  flags.add_option({.name = "--load",
                    .value_name = "DIRECTORY",
                    .help = "Local directory to copy in as the root"},
                   options.directory, parse_string);
  flags.add_repeatable_option(
      {.name = "--setstripe",
       .value_name = "GLOB=OPTIONS",
       .help = "Layout of the loaded files that match, as for `lfs setstripe`; repeatable"},
      options.load.file_rules, parse_layout_rule<lustre::parse_layout_options>);
  flags.add_repeatable_option(
      {.name = "--setdirstripe",
       .value_name = "GLOB=OPTIONS",
       .help =
           "Layout of the loaded directories that match, as for `lfs setdirstripe`; repeatable"},
      options.load.directory_rules, parse_layout_rule<lustre::parse_directory_layout_options>);
}

}  // namespace

void declare_fs_serve(Flags flags, Caller& caller) {
  const auto options = std::make_shared<FsServeOptions>();
  memfs::Options& cluster = options->cluster;
  cluster.capacity_bytes = get_host_memory_bytes() / 2;
  add_nids_option(flags,
                  {.name = "--nid",
                   .value_name = "NID",
                   .help = "Local NID; repeatable, and the first is the primary NID"},
                  options->node.config.nids);
  flags.add_option({.name = "--name",
                    .value_name = "NAME",
                    .help = "Name of the file system, of 1 to 8 characters",
                    .required = true},
                   cluster.name, parse_string);
  flags.add_option(
      {.name = "--mdts", .value_name = "N", .help = "Number of MDTs", .default_value = "1"},
      cluster.mdt_count, make_integer_parser(1, max_mdt_count));
  flags.add_option(
      {.name = "--osts", .value_name = "N", .help = "Number of OSTs", .default_value = "1"},
      cluster.ost_count, make_integer_parser(1, max_ost_count));
  add_content_options(flags, *options);
  flags.add_option({.name = "--delay",
                    .value_name = "MILLISECONDS",
                    .help = "Time for which each reply is held, to simulate a distant server",
                    .default_value = "0"},
                   cluster.reply_delay, [](std::string_view text) {
                     return make_integer_parser(0, max_delay_milliseconds)(text).transform(
                         [](std::uint64_t count) { return std::chrono::milliseconds(count); });
                   });
  add_node_flags(flags, options->node, caller);
  add_workers_option(flags, options->node.config);
  add_accept_option(flags, options->node.config);
  flags.set_action([options, &caller] { return run_fs_serve(*options, caller); });
}

}  // namespace ulnet::cli
