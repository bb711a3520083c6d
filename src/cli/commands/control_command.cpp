#include "cli/commands/control_command.hpp"

#include <cerrno>

#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

using config::Document;
using daemon::Daemon;
using daemon::Reply;

int to_errno(const Error& error) {
  switch (error.code) {
    case Errc::remote:
      return error.remote_errno;
    case Errc::invalid_argument:
      return EINVAL;
    case Errc::nid_in_use:
      return EADDRINUSE;
    case Errc::stopped:
      return ESHUTDOWN;
    case Errc::timed_out:
      return ETIMEDOUT;
    default:
      return EIO;
  }
}

}  // namespace

ControlCommand::ControlCommand(Flags command_flags, Caller& caller, std::string object,
                               std::string verb)
    : flags(command_flags), caller_(&caller), object_(std::move(object)), verb_(std::move(verb)) {
  caller.add_control_option(flags);
  flags.add_flag("--json", "Print JSON", *json_);
}

void ControlCommand::set_show_action(ShowFunction show) {
  flags.set_action([*this, show = std::move(show)] { return run_show(show); });
}

void ControlCommand::set_change_action(ChangeFunction change) {
  flags.set_action([*this, change = std::move(change)] { return run_change(change); });
}

ExitStatus ControlCommand::run_show(const ShowFunction& show,
                                    const std::string& output_path) const {
  return caller_->run_in_daemon({.output_path = output_path}, [&](Daemon& daemon) {
    const auto query =
        daemon.run_query(caller_->is_trusted(), [show, &daemon] { return show(daemon); });
    if (!query) return report_error(query.error());
    const Result<Reply>& reply = *query;
    if (!reply) return report_error(reply.error());
    const std::stop_token stop = caller_->get_stop_token();
    const auto print = [&](std::string_view text) {
      caller_->print(text);
      return !stop.stop_requested();
    };
    if (reply->write(*json_ ? Reply::Format::json : Reply::Format::yaml, print)) {
      return ExitStatus::success;
    }
    return report_error({.code = Errc::stopped, .message = "the node is stopping"});
  });
}

ExitStatus ControlCommand::run_change(const ChangeFunction& change) const {
  return caller_->run_in_daemon({.level = DaemonAccess::Level::change}, [&](Daemon& daemon) {
    daemon::Notes notes;
    const auto result = daemon.check_stalls().and_then([&]() -> Result<void> {
      const std::lock_guard lock(daemon.change_mutex);
      if (daemon.is_stopping) return fail(Errc::stopped, "the node is stopping");
      return change(daemon, notes);
    });
    if (!result) return report_error(result.error());
    caller_->print_warnings(notes);
    return ExitStatus::success;
  });
}

void ControlCommand::add_verbose_option(daemon::Detail& detail) {
  flags.add_option({.name = "-v,--verbose",
                    .value_name = "[LEVEL]",
                    .help = "Detail level: 1 adds details, 2 or higher shows all fields",
                    .default_value = "0",
                    .implicit_value = "1"},
                   detail, [](std::string_view text) {
                     return make_integer_parser(0, 9)(text).transform(
                         [](std::uint64_t level) { return std::min<std::uint64_t>(level, 2); });
                   });
}

ExitStatus ControlCommand::report_error(const Error& error) const {
  Document document;
  document[verb_].emplace_back()[object_] = {{"errno", -to_errno(error)},
                                             {"descr", to_string(error)}};
  caller_->print_error(*json_ ? config::to_json(document) : config::to_yaml(document));
  return ExitStatus::failure;
}

}  // namespace ulnet::cli
