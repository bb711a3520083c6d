#include "cli/program/flags.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "cli/program/suggestion.hpp"

namespace ulnet::cli {

namespace {

constexpr const char* negation_flag = "--not";

/// Expands a unique prefix of a long option to the full name, as lnetctl does.
std::string expand_option_prefix(const CLI::App& command, const std::string& argument) {
  if (!argument.starts_with("--") || argument.starts_with("--=")) return argument;
  const std::size_t end = std::min(argument.find('='), argument.size());
  const std::string prefix = argument.substr(2, end - 2);
  std::vector<std::string> matches;
  for (const CLI::Option* const option : command.get_options()) {
    const std::vector<std::string>& names = option->get_lnames();
    if (std::ranges::contains(names, prefix)) return argument;
    const auto name = std::ranges::find_if(
        names, [&](const auto& candidate) { return candidate.starts_with(prefix); });
    if (name != names.end()) matches.push_back("--" + *name);
  }
  if (matches.size() > 1) {
    throw CLI::ValidationError(
        std::format("ambiguous option: --{} could be {}", prefix, base::join(matches, " or ")));
  }
  return matches.empty() ? argument : matches.front() + argument.substr(end);
}

/// Returns the subcommand `name` of `command`. Throws a usage error if there is none.
const CLI::App& get_subcommand(const CLI::App& command, const std::string& name) {
  std::vector<std::string> names;
  for (const CLI::App* const subcommand : command.get_subcommands({})) {
    if (subcommand->get_name() == name) return *subcommand;
    names.push_back(subcommand->get_name());
  }
  std::string message =
      command.get_parent() == nullptr
          ? std::format("unknown command '{}'", base::to_printable(name))
          : std::format("unknown {} subcommand '{}'", command.get_name(), base::to_printable(name));
  if (const auto nearest_name = find_nearest_name(name, names)) {
    message += std::format("; did you mean '{}'?", *nearest_name);
  }
  throw CLI::ValidationError(message);
}

/// Translates `!` and `-name` to options that CLI11 can parse. `-D1` stays a short option.
std::string translate_find_argument(const CLI::App& command, const std::string& argument) {
  if (argument == "!") return negation_flag;
  const bool is_long = argument.size() > 2 && argument[0] == '-' && argument[1] != '-' &&
                       std::isalpha(static_cast<unsigned char>(argument[2])) != 0;
  return expand_option_prefix(command, is_long ? "-" + argument : argument);
}

const CLI::Option* find_option(const CLI::App& command, const std::string& argument) {
  return command.get_option_no_throw(argument.substr(0, argument.find('=')));
}

/// Throws a usage error unless `next_argument`, which follows a `!`, is an ordered option.
void check_negation(const CLI::App& command, const std::string& next_argument) {
  const std::string test = translate_find_argument(command, next_argument);
  const CLI::Option* const option =
      find_option(command, test.starts_with("--") ? test : test.substr(0, 2));
  if (option == nullptr || !option->get_trigger_on_parse()) {
    throw CLI::ValidationError("expected a test after '!'");
  }
}

/// Translates `-nVALUE` to `--name=VALUE` for Flags::add_flag_with_attached_value().
std::string translate_attached_value(const CLI::App& command, const std::string& argument) {
  if (argument.size() <= 2 || !argument.starts_with('-') ||
      std::isdigit(static_cast<unsigned char>(argument[2])) == 0) {
    return argument;
  }
  const CLI::Option* const option = command.get_option_no_throw(argument.substr(0, 2));
  if (option == nullptr || option->get_option_text().empty()) return argument;
  return std::format("--{}={}", option->get_lnames().front(), argument.substr(2));
}

/// Follows the command names at the start of `arguments`, and expands abbreviated long options.
void resolve_arguments(const CLI::App& program, std::vector<std::string>& arguments) {
  const CLI::App* command = &program;
  for (std::size_t index = 0; index < arguments.size() && arguments[index] != "--"; ++index) {
    std::string& argument = arguments[index];
    const bool uses_find_syntax = command->get_option_no_throw(negation_flag) != nullptr;
    if (uses_find_syntax) argument = translate_find_argument(*command, argument);
    if (uses_find_syntax && argument == negation_flag) {
      check_negation(*command, index + 1 < arguments.size() ? arguments[index + 1] : "--");
    }
    argument = expand_option_prefix(*command, translate_attached_value(*command, argument));
    const bool expects_subcommand = command->get_require_subcommand_min() > 0;
    if (!argument.starts_with('-')) {
      if (expects_subcommand) command = &get_subcommand(*command, argument);
      continue;
    }
    const CLI::Option* const option = find_option(*command, argument);
    const bool expects_value = option != nullptr && option->get_expected_min() > 0;
    // With --help, --version or an unknown option, CLI11 ends the parse without running a command.
    if (expects_subcommand && !expects_value) return;
    if (expects_value && !argument.contains('=')) ++index;  // Skip the option's value.
  }
}

/// Lets the flag `name` use -h, as the sizes of coreutils do.
void release_short_help_flag(CLI::App& command, const std::string& name) {
  if (name.starts_with("-h,")) command.set_help_flag("--help", "Print this help message and exit");
}

void parse_arguments(CLI::App& program, std::vector<std::string> arguments) {
  resolve_arguments(program, arguments);
  std::ranges::reverse(arguments);
  try {
    program.parse(std::move(arguments));
  } catch (const CLI::RequiredError&) {
    // A required argument that is missing was probably misspelled: report the unknown argument.
    std::vector<std::string> unknown = program.remaining(true);
    std::erase(unknown, "--");
    if (unknown.empty()) throw;
    throw CLI::ExtrasError(std::vector{unknown.front()});
  }
}

}  // namespace

void Flags::add_to_parser(const Option& option,
                          std::function<Result<void>(const std::vector<std::string>&)> handler) {
  const auto callback = [name = option.name,
                         handler = std::move(handler)](const CLI::results_t& values) {
    if (const auto result = handler(values); !result) {
      throw CLI::ValidationError(name, result.error().message);
    }
    return true;
  };
  const std::string help = option.default_value.empty()
                               ? option.help
                               : std::format("{} (default: {})", option.help, option.default_value);
  CLI::Option* const cli_option = app_->add_option(option.name, callback, help);
  cli_option->type_name(option.value_name)->required(option.required);
  if (!option.implicit_value.empty()) {
    cli_option->expected(0, 1)->default_str(option.implicit_value);
  }
  if (option.is_hidden) cli_option->group("");
  if (option.is_ordered) cli_option->trigger_on_parse();
  if (option.repeatable) cli_option->take_all();
  if (option.repeatable && cli_option->get_positional()) {
    cli_option->expected(1, -1)->allow_extra_args();
  }
}

void Flags::add_option(const Option& option, ValueHandler handler) {
  add_to_parser(
      option,
      [handler = std::move(handler)](const std::vector<std::string>& values) -> Result<void> {
        for (const std::string& value : values) {
          if (auto result = handler(value); !result) return result;
        }
        return {};
      });
}

void Flags::add_repeatable_option(
    Option option, std::function<Result<void>(const std::vector<std::string>&)> handler) {
  option.repeatable = true;
  add_to_parser(option, std::move(handler));
}

void Flags::add_flag(const std::string& name, const std::string& help, bool& is_set) {
  release_short_help_flag(*app_, name);
  app_->add_flag(name, is_set, help);
}

void Flags::add_ordered_flag(const std::string& name, const std::string& help,
                             std::function<void()> on_set) {
  release_short_help_flag(*app_, name);
  app_->add_flag_callback(name, std::move(on_set), help)->trigger_on_parse();
}

void Flags::add_flag_with_attached_value(const Option& option, ValueHandler handler) {
  const auto callback = [handler = std::move(handler)](const std::string& value) {
    // CLI11 passes "true" for a flag without a value, and adds the option's name to an error.
    const Result<void> result = handler(value == "true" ? "" : value);
    if (!result) throw CLI::ValidationError(result.error().message);
  };
  app_->add_flag(option.name, option.help)
      ->option_text("[=" + option.value_name + "]")
      ->each(callback)
      ->trigger_on_parse();
}

void Flags::use_find_syntax(std::function<void()> on_negation) {
  add_ordered_flag(negation_flag, "Negate the next test; also written as !",
                   std::move(on_negation));
}

void Flags::add_ignored_flag(const std::string& name, const std::string& help) {
  app_->add_flag(name, help);
}

void Flags::set_default_value(const std::string& name, const std::string& value) {
  if (CLI::Option* const option = app_->get_option(name); option->empty()) {
    option->add_result(value);
  }
}

std::optional<std::string> Flags::get_value(const std::string& name) const {
  const CLI::results_t& values = app_->get_option(name)->results();
  return values.empty() ? std::nullopt : std::optional(values.back());
}

Flags Flags::add_subcommand(const std::string& name, const std::string& help) {
  app_->require_subcommand(1);
  return Flags(*app_->add_subcommand(name, help)->require_subcommand(0), resolver_);
}

Flags Flags::get_parent() const { return Flags(*app_->get_parent(), resolver_); }

void Flags::set_action(std::function<ExitStatus()> run) {
  app_->final_callback([run = std::move(run)] {
    if (const ExitStatus status = run(); status != ExitStatus::success) {
      throw CLI::RuntimeError(static_cast<int>(status));
    }
  });
}

Flags::Description Flags::describe() const {
  Description command{.name = app_->get_name(), .help = app_->get_description()};
  for (const CLI::Option* const option : app_->get_options()) {
    if (option->get_group().empty()) continue;
    command.options.push_back(
        {.name = option->get_name(true, !option->get_positional()),
         .value_name = option->get_expected_max() > 0 ? option->get_type_name() : "",
         .help = option->get_description(),
         .required = option->get_required()});
  }
  for (CLI::App* const subcommand : app_->get_subcommands({})) {
    command.subcommands.push_back(Flags(*subcommand).describe());
  }
  return command;
}

int run_program(const std::string& name, const std::string& help, int argc, char** argv,
                const std::function<void(Flags)>& declare) {
  CLI::App app(help, name);
  app.set_version_flag("--version", name + " " ULNET_VERSION);
  declare(Flags(app));
  try {
    parse_arguments(app, {argv + 1, argv + argc});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
    }
  } catch (const std::system_error& error) {  // std::print throws this on a write error.
    return static_cast<int>(report_error({.code = Errc::system, .message = error.what()}));
  } catch (const CLI::RuntimeError& exit_request) {
    return exit_request.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return static_cast<int>(app.exit(error) == 0 ? ExitStatus::success : ExitStatus::usage);
  }
  return static_cast<int>(ExitStatus::success);
}

Result<ExitStatus> run_arguments(std::vector<std::string> arguments,
                                 const std::function<void(Flags)>& declare) {
  CLI::App app;
  declare(Flags(app));
  try {
    parse_arguments(app, std::move(arguments));
  } catch (const CLI::RuntimeError& exit_request) {
    return static_cast<ExitStatus>(exit_request.get_exit_code());
  } catch (const std::runtime_error& error) {
    return fail(Errc::invalid_argument, error.what());
  }
  return ExitStatus::success;
}

void write_standard_error(std::string_view text) {
  std::ignore = std::fwrite(text.data(), 1, text.size(), stderr);
}

ExitStatus report_error(const Error& error) {
  write_standard_error(std::format("{}: {}\n", program_invocation_short_name, error));
  return ExitStatus::failure;
}

}  // namespace ulnet::cli
