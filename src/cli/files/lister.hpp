// What the listing commands share: the traversal of their operands, buffered output, and errors.
#pragma once

#include <format>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "cli/files/json_writer.hpp"
#include "cli/files/session.hpp"
#include "tree/walker.hpp"

namespace ulnet::cli {

struct ListingOptions {
  SessionOptions session;
  bool json = false;
};

class Lister {
 public:
  using EntryHandler = std::function<void(tree::Entry&, const std::string& path)>;
  enum class Links : std::uint8_t { follow_operands, never_follow };

  Lister(Caller& issuer, Session& current_session, bool writes_json);

  /// Calls `on_entry` on this thread for each event of the trees at `paths`. A path whose file
  /// system cannot be connected is a leaf with an error.
  void walk(std::span<const RemotePath> paths, Links links, tree::Options options,
            const EntryHandler& on_entry);
  /// The file system that walk() is in, for `on_entry` and tree::Options::visit.
  [[nodiscard]] fs::FileSystem& get_file_system() const { return *file_system_; }
  /// For tree::Options::visit: stores the target of a symbolic link for take_link_target().
  Task<> fetch_link_target(tree::Entry& entry, const fs::Context& context) const;
  static std::string take_link_target(tree::Entry& entry);

  void write(std::string_view text) { output_ += text; }
  template <class... Arguments>
  void write_formatted(std::format_string<Arguments...> format, Arguments&&... arguments) {
    std::format_to(std::back_inserter(output_), format, std::forward<Arguments>(arguments)...);
  }
  /// Writes text from a server, which is escaped if standard output is a terminal.
  void write_name(std::string_view name);
  /// Starts the next element of the JSON array `entries`, with the key `path`.
  void write_record(std::string_view path, const std::function<void(JsonWriter&)>& add_fields);
  /// Prints the output if there is much of it.
  void flush_if_full();

  /// Prints `ulnet: ACTION 'PATH': ERROR`. The first `status` becomes the exit status.
  void report_error(std::string_view action, std::string_view path, const Error& error,
                    ExitStatus status = ExitStatus::failure);
  /// Like report_error(), with the errno as the exit status, as in `lfs`. Ignores an entry that
  /// has been removed since it was listed.
  void report_lfs_error(std::string_view action, std::string_view path, const tree::Entry& entry);
  /// Prints the rest of the output.
  ExitStatus finish();

  Caller& caller;
  Session& session;
  const bool is_json;
  /// Set if standard output is a terminal.
  const std::optional<unsigned> terminal_width;

 private:
  void walk_roots(std::vector<tree::Root> roots, const tree::Options& options,
                  const EntryHandler& on_entry);
  void flush();
  [[nodiscard]] bool is_stopped() const { return session.get_context().stop.stop_requested(); }

  fs::FileSystem* file_system_ = nullptr;
  std::string output_;
  bool has_records_ = false;
  ExitStatus status_ = ExitStatus::success;
};

/// Adds the operands, `--json` and the session's flags to a command that runs `list`.
void add_listing_action(Flags flags, Caller& caller, const std::shared_ptr<ListingOptions>& options,
                        std::function<void(Lister&)> list);

void declare_ls(Flags flags, Caller& caller);
void declare_stat(Flags flags, Caller& caller);
void declare_du(Flags flags, Caller& caller);
void declare_find(Flags flags, Caller& caller);
void declare_getstripe(Flags flags, Caller& caller);
void declare_getdirstripe(Flags flags, Caller& caller);
void declare_path2fid(Flags flags, Caller& caller);

}  // namespace ulnet::cli
