// Shared code of the lnetctl-compatible commands.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cli/callers/caller.hpp"
#include "config/document.hpp"
#include "daemon/reply.hpp"
#include "daemon/requests.hpp"
#include "daemon/show.hpp"

namespace ulnet::cli {

using daemon::make_errno_error;

/// Adds `--control` and `--json`, runs in the daemon, and reports errors in lnetctl's YAML format.
class ControlCommand {
 public:
  /// `object` and `verb` are the keys of the error document, as in `ulnet OBJECT VERB`.
  ControlCommand(Flags command_flags, Caller& caller, std::string object, std::string verb);

  using ShowFunction = std::function<Result<daemon::Reply>(daemon::Daemon&)>;
  using ChangeFunction = std::function<Result<void>(daemon::Daemon&, daemon::Notes&)>;

  // Call one of these per command. `show` may outlive the caller, so it must own its captures.
  void set_show_action(ShowFunction show);
  void set_change_action(ChangeFunction change);

  /// For commands that set their own action.
  [[nodiscard]] ExitStatus run_show(const ShowFunction& show,
                                    const std::string& output_path = {}) const;
  [[nodiscard]] ExitStatus run_change(const ChangeFunction& change) const;

  void add_verbose_option(daemon::Detail& detail);

  Flags flags;

 private:
  [[nodiscard]] ExitStatus report_error(const Error& error) const;

  Caller* caller_;
  std::string object_;
  std::string verb_;
  std::shared_ptr<bool> json_ = std::make_shared<bool>(false);
};

}  // namespace ulnet::cli
