// ulnet triage: analyzes hang reports.

#include <cstdio>
#include <format>
#include <memory>
#include <print>

#include "cli/commands/commands.hpp"
#include "cli/program/values.hpp"
#include "cli/reports/triage_json.hpp"
#include "config/load.hpp"
#include "runtime/descriptor.hpp"
#include "triage/findings.hpp"
#include "triage/scanner.hpp"

namespace ulnet::cli {
namespace {

using namespace triage;
using Json = config::Document;

struct TriageOptions {
  std::vector<std::string> files;
  std::vector<KnownBug> bugs;
  bool json = false;
  bool list_all = false;
};

Result<Dump> read_report(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      path == "-" ? fdopen(dup(STDIN_FILENO), "r") : std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) return fail(Errc::system, runtime::describe_errno());
  auto dump = scan_file(file.get());
  if (dump && !has_report(*dump)) {
    return fail(Errc::invalid_argument, "no hang report or stack trace found");
  }
  return dump;
}

ExitStatus run_triage(TriageOptions& options) {
  if (options.files.empty()) options.files = {"-"};
  // Signatures from --known-bugs come first, so they override built-in ones with the same ticket.
  const auto built_in = parse_known_bugs("known_bugs.ini", get_built_in_known_bugs());
  if (!built_in) return report_error(built_in.error());
  options.bugs.insert(options.bugs.end(), built_in->begin(), built_in->end());

  const bool has_multiple_files = options.files.size() > 1;
  ExitStatus status = ExitStatus::success;
  Json objects = Json::array();
  for (const std::string& path : options.files) {
    const auto dump = read_report(path);
    if (!dump) {
      std::fflush(stdout);
      status = report_error(
          {.message = std::format("{}: {}", config::get_display_name(path), dump.error().message)});
      objects.push_back({{"error", dump.error().message}});
    } else if (options.json) {
      objects.push_back(
          findings_to_json(*dump, analyze_dump(*dump, options.bugs), options.list_all));
    } else {
      if (has_multiple_files) std::println("==> {} <==", config::get_display_name(path));
      std::print("{}{}", format_summary(*dump, analyze_dump(*dump, options.bugs), options.list_all),
                 has_multiple_files ? "\n" : "");
    }
    if (options.json && has_multiple_files) objects.back()["file"] = path;
  }
  if (options.json) std::print("{}", config::to_json(has_multiple_files ? objects : objects[0]));
  return status;
}

}  // namespace

void declare_triage(Flags flags, Caller& /*caller*/) {
  const auto options = std::make_shared<TriageOptions>();
  flags.add_repeatable_option({.name = "files",
                               .value_name = "FILE",
                               .help = "Logs or crash(8) output, each analyzed separately",
                               .default_value = "standard input"},
                              options->files, parse_string);
  flags.add_option(
      {.name = "--known-bugs",
       .value_name = "FILE",
       .help = "File of additional known-bug signatures; repeatable",
       .repeatable = true},
      [options](const std::string& path) {
        return config::read_file(path)
            .and_then([](const auto& file) { return parse_known_bugs(file.name, file.bytes); })
            .transform([&](const auto& bugs) {
              options->bugs.insert(options->bugs.end(), bugs.begin(), bugs.end());
            });
      });
  flags.add_flag("--all", "List every report, lock, stack and frame", options->list_all);
  flags.add_flag("--json", "Print JSON", options->json);
  flags.set_action([options] { return run_triage(*options); });
}

}  // namespace ulnet::cli
