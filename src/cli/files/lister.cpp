#include "cli/files/lister.hpp"

#include <utility>

#include "cli/files/commands.hpp"
#include "cli/files/quoting.hpp"

namespace ulnet::cli {
namespace {

constexpr std::size_t max_buffered_output_bytes = std::size_t{128} << 10U;
/// Too short for a user to notice.
constexpr Duration max_output_delay = std::chrono::milliseconds(50);

}  // namespace

Lister::Lister(Caller& issuer, Session& current_session, bool writes_json)
    : caller(issuer),
      session(current_session),
      is_json(writes_json),
      terminal_width(issuer.get_output_terminal_width()),
      output_(is_json ? "{\"entries\": [" : "") {}

void Lister::walk(std::span<const RemotePath> paths, Links links, tree::Options options,
                  const EntryHandler& on_entry) {
  options.max_batch_delay = max_output_delay;
  // Consecutive paths in one file system share a walker.
  std::vector<tree::Root> roots;
  for (const RemotePath& path : paths) {
    const Result<fs::FileSystem*> file_system = session.connect(path);
    if (!file_system || *file_system != file_system_) {
      walk_roots(std::exchange(roots, {}), options, on_entry);
    }
    if (is_stopped()) return;
    if (file_system) {
      file_system_ = *file_system;
      roots.push_back({.location = path.path, .name = path.text});
      roots.back().location.follow = links == Links::follow_operands;
    } else {
      tree::Entry entry{.name = path.text, .error = file_system.error()};
      on_entry(entry, path.text);
    }
  }
  walk_roots(std::move(roots), options, on_entry);
}

void Lister::walk_roots(std::vector<tree::Root> roots, const tree::Options& options,
                        const EntryHandler& on_entry) {
  if (roots.empty()) return;
  tree::Walker walker(*file_system_, session.get_context(), std::move(roots), options);
  tree::PathTracker paths;
  for (auto batch = walker.read().wait(); batch && !batch->empty(); batch = walker.read().wait()) {
    for (tree::Entry& entry : *batch) {
      on_entry(entry, paths.update(entry));
      flush_if_full();
    }
    flush();
  }
}

Task<> Lister::fetch_link_target(tree::Entry& entry, const fs::Context& context) const {
  if (!S_ISLNK(entry.type)) co_return;
  Result<std::string> target = co_await file_system_->read_link(context, entry.get_location());
  if (target) {
    entry.data = std::move(*target);
  } else {
    entry.error = std::move(target.error());
  }
}

std::string Lister::take_link_target(tree::Entry& entry) {
  auto* const target = std::any_cast<std::string>(&entry.data);
  return target == nullptr ? "" : std::move(*target);
}

void Lister::write_name(std::string_view name) {
  if (terminal_width) {
    output_ += escape_unprintable(name);
  } else {
    output_ += name;
  }
}

void Lister::write_record(std::string_view path,
                          const std::function<void(JsonWriter&)>& add_fields) {
  output_ += std::exchange(has_records_, true) ? ",\n  " : "\n  ";
  JsonWriter record(output_);
  record.add("path", path);
  add_fields(record);
}

void Lister::flush_if_full() {
  if (output_.size() >= max_buffered_output_bytes) flush();
}

void Lister::flush() {
  if (!output_.empty() && !is_stopped()) caller.print(output_);
  output_.clear();
}

void Lister::report_error(std::string_view action, std::string_view path, const Error& error,
                          ExitStatus status) {
  if (status_ == ExitStatus::success) status_ = status;
  if (is_stopped()) return;
  flush();
  caller.print_error(
      std::format("ulnet: {} {}: {}\n", action, quote(path), escape_unprintable(to_string(error))));
}

void Lister::report_lfs_error(std::string_view action, std::string_view path,
                              const tree::Entry& entry) {
  // A shell reserves the statuses from 126.
  constexpr int max_status = 125;
  const int error_number = fs::get_errno(entry.error.value());
  if (error_number == ENOENT && entry.depth > 0) return;
  const bool is_valid_status = error_number > 0 && error_number <= max_status;
  report_error(action, path, entry.error.value(),
               is_valid_status ? static_cast<ExitStatus>(error_number) : ExitStatus::failure);
}

ExitStatus Lister::finish() {
  if (is_json) output_ += "\n]}\n";
  flush();
  return is_stopped() ? ExitStatus::failure : status_;
}

void add_listing_action(Flags flags, Caller& caller, const std::shared_ptr<ListingOptions>& options,
                        std::function<void(Lister&)> list) {
  flags.add_flag("--json", "Print JSON", options->json);
  add_path_operands(flags, options->session, "Files or directories");
  add_session_flags(flags, options->session, caller);
  flags.set_action([options, &caller, list = std::move(list)] {
    return run_session(caller, options->session, [&](Session& session) {
      Lister lister(caller, session, options->json);
      list(lister);
      return lister.finish();
    });
  });
}

void add_listing_commands(Flags fs, Caller& caller) {
  declare_ls(fs.add_subcommand("ls", "List directories, like `ls`"), caller);
  declare_stat(fs.add_subcommand("stat", "Show the attributes of files, like `stat`"), caller);
  declare_du(fs.add_subcommand("du", "Show the space that trees use, like `du`"), caller);
  declare_find(fs.add_subcommand("find", "Search trees for files, like `lfs find`"), caller);
  declare_getstripe(
      fs.add_subcommand("getstripe", "Show the layouts of files, like `lfs getstripe`"), caller);
  declare_getdirstripe(
      fs.add_subcommand("getdirstripe", "Show the MDTs of directories, like `lfs getdirstripe`"),
      caller);
  declare_path2fid(fs.add_subcommand("path2fid", "Print the FIDs of files, like `lfs path2fid`"),
                   caller);
}

}  // namespace ulnet::cli
