// What the commands on files share: operands, flags, identity, connections and signals.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <ulnet/fs.hpp>
#include <vector>

#include "base/immovable.hpp"
#include "cli/callers/node_flags.hpp"

namespace ulnet::cli {

/// An operand of the form `MGSNID:/fsname/path`.
struct RemotePath {
  /// Has no subdirectory.
  fs::Address address;
  /// From the root of the file system. May be empty, or end in a slash.
  std::string path;
  /// As the user typed it.
  std::string text;
};

Result<RemotePath> parse_remote_path(const std::string& text, NidResolver& resolver);

struct SessionOptions {
  NodeOptions node;
  fs::Options file_system;
  std::vector<RemotePath> paths;
};

/// Adds the operands, one or more, to `options.paths`.
void add_path_operands(Flags flags, SessionOptions& options, const std::string& help);
/// Adds `--source`, `--timeout` and the flags of a node.
void add_session_flags(Flags flags, SessionOptions& options, Caller& caller);

/// Returns how many names or inodes a command may remember, so that the contents of a file system
/// do not let an ordinary user exhaust the daemon's memory.
std::size_t get_entry_limit(const Caller& caller);

/// Use it only on the command's thread, which may block.
class Session : public base::Polymorphic {
 public:
  /// The caller's identity. Its stop token is signalled by SIGINT and SIGTERM, and when standard
  /// output is closed; the command should then return without printing errors.
  [[nodiscard]] virtual const fs::Context& get_context() const = 0;
  /// Connects on the first call for each file system. The result lasts as long as the session.
  virtual Result<fs::FileSystem*> connect(const RemotePath& path) = 0;
};

/// Runs `command` in this process or in the daemon, and then disconnects. While the caller's
/// process is stopped by SIGTSTP, the file systems are suspended.
ExitStatus run_session(Caller& caller, const SessionOptions& options,
                       const std::function<ExitStatus(Session&)>& command);

}  // namespace ulnet::cli
