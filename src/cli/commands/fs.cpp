// ulnet fs: queries the targets of a Lustre file system without mounting it.
#include <algorithm>
#include <memory>
#include <ulnet/format.hpp>

#include "cli/commands/commands.hpp"
#include "cli/commands/probe_options.hpp"
#include "cli/files/commands.hpp"
#include "cli/reports/fs_json.hpp"
#include "cli/reports/fs_text.hpp"

namespace ulnet::cli {
namespace {

using lustre::QueryType;
using lustre::TargetReport;

struct FsOptions : ProbeOptions {
  QueryType query_type = QueryType::none;
  DfStyle style;
};

std::string format_text(const FsOptions& options, std::span<const TargetReport> reports) {
  if (options.query_type == QueryType::none) return format_targets(reports);
  if (options.query_type == QueryType::status) return format_check(reports);
  return format_df(reports, "/" + options.address.fs_name, options.style);
}

ExitStatus run_query(const FsOptions& options, const Result<const Node*>& node,
                     const lustre::Deadline& deadline, Caller& caller) {
  const auto reports = node.and_then([&](const Node* local_node) {
    return local_node->worker().run(
        query_targets(local_node->worker(), options.address, options.query_type, deadline));
  });

  if (options.json) {
    caller.print(format_fs_json(options.address.fs_name, options.query_type, reports));
  }
  if (!reports) return caller.report_error(reports.error());
  if (!options.json) caller.print(format_text(options, *reports));
  return std::ranges::any_of(*reports, &TargetReport::has_failed) ? ExitStatus::failure
                                                                  : ExitStatus::success;
}

void add_query_command(Flags fs, Caller& caller, const std::string& name, const std::string& help,
                       QueryType query_type) {
  const auto options = std::make_shared<FsOptions>();
  options->query_type = query_type;
  Flags flags = fs.add_subcommand(name, help);
  flags.add_option({.name = "file-system",
                    .value_name = "MGSNID[:MGSNID]:/NAME",
                    .help = "File system in mount syntax",
                    .required = true},
                   options->address,
                   std::bind_back(fs::Address::resolve, std::ref(caller.resolver)));
  if (query_type == QueryType::usage) {
    flags.add_flag("-h,--human-readable", "Print sizes with a unit suffix, such as 1.5G",
                   options->style.human_readable);
    flags.add_flag("-i,--inodes", "Show inode usage instead of block usage", options->style.inodes);
  }
  add_probe_flags(flags, *options, caller);
  flags.set_action([options, &caller] {
    return run_probe(*options, caller, [&](const auto& node, const auto& deadline) {
      return run_query(*options, node, deadline, caller);
    });
  });
}

}  // namespace

void declare_fs(Flags fs, Caller& caller) {
  add_listing_commands(fs, caller);
  add_copy_commands(fs, caller);
  add_query_command(fs, caller, "targets", "List the MDTs and OSTs with their NIDs",
                    QueryType::none);
  add_query_command(fs, caller, "df", "Show each target's usage, like `lfs df`", QueryType::usage);
  add_query_command(fs, caller, "check", "Show each target's status, like `lfs check servers`",
                    QueryType::status);
  if (caller.get_daemon() == nullptr) {
    declare_fs_serve(
        fs.add_subcommand("serve", "Serve a file system from memory, for tests and benchmarks"),
        caller);
  }
}

}  // namespace ulnet::cli
