// ulnet fs cat and ulnet fs cp.
#include <format>
#include <limits>
#include <memory>

#include "cli/files/commands.hpp"
#include "cli/files/copy_progress.hpp"
#include "cli/files/quoting.hpp"
#include "cli/files/session.hpp"
#include "cli/program/values.hpp"
#include "copy/channel.hpp"
#include "copy/concatenate.hpp"
#include "copy/copy.hpp"
#include "copy/local_executor.hpp"

namespace ulnet::cli {
namespace {

/// Prints a command's messages, and remembers whether one was an error.
class CopyOutput final : public copy::Output {
 public:
  explicit CopyOutput(Caller& caller) : progress_line(caller, progress), caller_(caller) {}

  [[nodiscard]] std::string quote_name(std::string_view name) const override { return quote(name); }
  void print_line(std::string_view line) override {
    progress_line.erase();
    caller_.print(std::format("{}\n", line));
  }
  void print_error_line(std::string_view line) override {
    progress_line.erase();
    caller_.print_error(std::format("ulnet: {}\n", escape_unprintable(line)));
    status = ExitStatus::failure;
  }

  ExitStatus status = ExitStatus::success;
  copy::Progress progress;
  ProgressLine progress_line;

 private:
  Caller& caller_;
};

/// Leaves out the operands whose file system cannot be connected.
std::vector<copy::Source> connect_sources(Session& session, std::span<const RemotePath> paths,
                                          CopyOutput& output) {
  std::vector<copy::Source> sources;
  for (const RemotePath& path : paths) {
    const auto file_system = session.connect(path);
    if (session.get_context().stop.stop_requested()) return {};
    if (file_system) {
      sources.push_back({.file_system = *file_system, .path = path.path, .text = path.text});
    } else {
      output.print_error_line(
          std::format("cannot access {}: {}", quote(path.text), to_string(file_system.error())));
    }
  }
  return sources;
}

ExitStatus run_cat(Caller& caller, const SessionOptions& options, Session& session) {
  CopyOutput output(caller);
  const std::vector<copy::Source> sources = connect_sources(session, options.paths, output);
  if (sources.empty()) return ExitStatus::failure;
  const copy::ConcatenationOutput handlers{
      .write =
          [&](std::span<const std::byte> data) {
            caller.print({reinterpret_cast<const char*>(data.data()), data.size()});
          },
      .report_error =
          [&](const copy::Source& source, const Error& error) {
            output.print_error_line(quote_if_needed(source.text) + ": " + error.message);
          }};
  copy::JobQueue jobs(sources.front().file_system->get_worker());
  jobs.run(copy::concatenate(session.get_context(), sources, jobs, handlers), [] {});
  return session.get_context().stop.stop_requested() ? ExitStatus::failure : output.status;
}

struct CpArguments {
  SessionOptions session;
  copy::Options copy;
  std::vector<std::string> operands;
  bool follows_all_links = false;
  bool follows_operand_links = false;
  bool follows_no_links = false;
  bool has_no_target_directory = false;
};

/// Splits the operands into sources and the destination, and applies the flags that imply others.
Result<void> resolve_cp_arguments(CpArguments& arguments, NidResolver& resolver) {
  copy::Options& options = arguments.copy;
  std::span<const std::string> sources = arguments.operands;
  const auto refuse = [](std::string message) {
    return fail(Errc::invalid_argument, std::move(message));
  };
  if (options.target_mode == copy::TargetMode::directory) {
    if (arguments.has_no_target_directory) {
      return refuse("cannot combine --target-directory (-t) and --no-target-directory (-T)");
    }
  } else {
    if (sources.size() == 1) {
      return refuse("missing destination file operand after " + quote(sources.front()));
    }
    if (arguments.has_no_target_directory) {
      if (sources.size() > 2) return refuse("extra operand " + quote(sources[2]));
      options.target_mode = copy::TargetMode::no_directory;
    }
    options.destination = sources.back();
    sources = sources.first(sources.size() - 1);
  }
  const std::string_view first_component =
      std::string_view(options.destination).substr(0, options.destination.find('/'));
  if (first_component.contains('@') && first_component.ends_with(':')) {
    return refuse(
        std::format("the destination must be a local path; if {} is one, start it with ./",
                    quote(options.destination)));
  }
  for (const std::string& source : sources) {
    auto path = parse_remote_path(source, resolver);
    if (!path) return refuse(std::format("source {}: {}", quote(source), path.error().message));
    arguments.session.paths.push_back(std::move(*path));
  }

  const bool is_archive = options.policy.preserves_all;
  options.policy.preserves_attributes |= is_archive;
  options.is_recursive |= is_archive;
  if (arguments.follows_all_links) {
    options.followed_links = copy::LinkMode::all;
  } else if (arguments.follows_operand_links ||
             (!options.is_recursive && !arguments.follows_no_links)) {
    options.followed_links = copy::LinkMode::operands;
  }
  return {};
}

/// `channel` is set in the daemon.
ExitStatus run_cp(Caller& caller, const CpArguments& arguments, Session& session,
                  std::optional<runtime::Descriptor> channel) {
  const copy::Options& options = arguments.copy;
  CopyOutput output(caller);
  const std::vector<copy::Source> sources =
      connect_sources(session, arguments.session.paths, output);
  // Without some of its sources, the command could mean a copy onto the destination.
  if (sources.size() != arguments.session.paths.size()) return ExitStatus::failure;

  std::stop_source stop_source;
  const std::stop_callback forward_stop(session.get_context().stop,
                                        [&] { stop_source.request_stop(); });
  const fs::Context context{.credentials = session.get_context().credentials,
                            .stop = stop_source.get_token()};
  const auto executor =
      channel ? copy::make_channel_executor(std::move(*channel), context.stop)
              : copy::make_local_executor(options.destination, options.policy, context.stop);
  copy::JobQueue jobs(sources.front().file_system->get_worker());
  copy::BlockingDestination destination(jobs, *executor);
  const copy::Environment environment{.context = context,
                                      .options = options,
                                      .destination = destination,
                                      .jobs = jobs,
                                      .output = output,
                                      .progress = output.progress};
  jobs.run(copy::copy_sources(environment, sources), [&] {
    if (!executor->flush() && stop_source.request_stop()) {
      output.print_error_line(
          "this process and `ulnet serve` lost their connection; check that they are the same "
          "release");
    }
    output.progress_line.update();
  });
  return context.stop.stop_requested() ? ExitStatus::failure : output.status;
}

ExitStatus start_cp(Caller& caller, CpArguments& arguments) {
  if (const auto resolved = resolve_cp_arguments(arguments, caller.resolver); !resolved) {
    caller.report_error(resolved.error());
    return ExitStatus::usage;
  }
  auto channel = caller.open_channel([&](runtime::Descriptor socket) {
    const copy::Options& options = arguments.copy;
    copy::serve_channel(
        std::move(socket),
        *copy::make_local_executor(options.destination, options.policy, caller.get_stop_token()));
  });
  return run_session(caller, arguments.session, [&](Session& session) {
    return run_cp(caller, arguments, session, std::move(channel));
  });
}

void add_cat_command(Flags fs, Caller& caller) {
  const auto options = std::make_shared<SessionOptions>();
  Flags flags = fs.add_subcommand("cat", "Write files to standard output");
  add_path_operands(flags, *options, "Files to read");
  add_session_flags(flags, *options, caller);
  flags.set_action([options, &caller] {
    return run_session(caller, *options,
                       [&](Session& session) { return run_cat(caller, *options, session); });
  });
}

void add_cp_command(Flags fs, Caller& caller) {
  const auto arguments = std::make_shared<CpArguments>();
  copy::Options& options = arguments->copy;
  options.max_link_group_count = get_entry_limit(caller);
  Flags flags = fs.add_subcommand("cp", "Copy files and directories to a local destination");
  flags.add_repeatable_option({.name = "operand",
                               .value_name = "SOURCE... DESTINATION",
                               .help = "Sources as MGSNID:/NAME/PATH, then a local path",
                               .required = true},
                              arguments->operands, parse_string);
  flags.add_flag("-r,-R,--recursive", "Copy directories recursively", options.is_recursive);
  flags.add_flag("-p", "Preserve modes, ACLs, owners and times",
                 options.policy.preserves_attributes);
  flags.add_flag("-a,--archive", "Like -r -p, and preserve hard links and xattrs",
                 options.policy.preserves_all);
  flags.add_flag("-u,--update", "Skip a file whose destination is at least as new",
                 options.skips_up_to_date);
  flags.add_flag("-n,--no-clobber", "Skip a file whose destination exists",
                 options.policy.keeps_existing);
  flags.add_flag("-f,--force", "Replace a destination that cannot be opened for writing",
                 options.policy.forces);
  flags.add_flag("-L,--dereference", "Follow all symbolic links in the sources",
                 arguments->follows_all_links);
  flags.add_flag("-H", "Follow a source that is a symbolic link", arguments->follows_operand_links);
  flags.add_flag("-P,--no-dereference", "Copy symbolic links as links; the default with -r",
                 arguments->follows_no_links);
  flags.add_option({.name = "-t,--target-directory",
                    .value_name = "DIRECTORY",
                    .help = "Copy all operands into DIRECTORY"},
                   [&options](const std::string& directory) -> Result<void> {
                     options.destination = directory;
                     options.target_mode = copy::TargetMode::directory;
                     return {};
                   });
  flags.add_flag("-T,--no-target-directory", "Copy onto DESTINATION, even if it is a directory",
                 arguments->has_no_target_directory);
  flags.add_flag("-v,--verbose", "Print the name of each copy", options.is_verbose);
  flags.add_option({.name = "--bwlimit",
                    .value_name = "RATE",
                    .help = "Read at most RATE bytes of data a second; accepts K, M and G"},
                   options.bytes_per_second,
                   make_size_parser(1, std::numeric_limits<std::int64_t>::max()));
  add_session_flags(flags, arguments->session, caller);
  flags.set_action([arguments, &caller] { return start_cp(caller, *arguments); });
}

}  // namespace

void add_copy_commands(Flags fs, Caller& caller) {
  add_cat_command(fs, caller);
  add_cp_command(fs, caller);
}

}  // namespace ulnet::cli
