// Command-line parsing. Wraps CLI11, whose header is too slow to compile in every command.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <ulnet/error.hpp>
#include <ulnet/nid_resolver.hpp>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace ulnet::cli {

/// A command's exit status.
enum class ExitStatus : std::uint8_t { success = 0, failure = 1, usage = 2 };

/// Declares one command's flags. The destination variables must outlive parsing.
class Flags {
 public:
  explicit Flags(CLI::App& app, NidResolver* resolver = nullptr)
      : app_(&app), resolver_(resolver) {}

  /// Sets the resolver for options that take NIDs. Subcommands that are added later inherit it.
  void set_resolver(NidResolver& resolver) { resolver_ = &resolver; }
  /// Requires set_resolver().
  [[nodiscard]] NidResolver& get_resolver() const { return *resolver_; }

  /// `--name VALUE`, or a positional argument if the name has no dashes.
  struct Option {
    std::string name;
    std::string value_name;
    std::string help;
    /// The value that applies without the option. The help text ends in "(default: VALUE)".
    std::string default_value{};
    bool required = false;
    bool repeatable = false;
    /// If not empty, the value is optional and this is used when it is omitted.
    std::string implicit_value{};
    /// The option may be repeated, and its handler runs as soon as each value is parsed.
    bool is_ordered = false;
    /// Omitted from the help text, the manual page and the completion script.
    bool is_hidden = false;
  };
  /// Called for each value. An error becomes a usage error that names the option.
  using ValueHandler = std::function<Result<void>(const std::string&)>;

  /// Handlers run in the order in which their options were declared, except with `is_ordered`.
  void add_option(const Option& option, ValueHandler handler);
  /// Adds a repeatable option. `handler` is called once, with all values.
  void add_repeatable_option(Option option,
                             std::function<Result<void>(const std::vector<std::string>&)> handler);
  void add_flag(const std::string& name, const std::string& help, bool& is_set);
  /// Calls `on_set` as soon as each occurrence is parsed, so that a later flag can override it.
  void add_ordered_flag(const std::string& name, const std::string& help,
                        std::function<void()> on_set);
  /// Adds an ordered flag that may have a value, as in `--name=VALUE` or `-nVALUE`. `handler` gets
  /// an empty string if there is none.
  void add_flag_with_attached_value(const Option& option, ValueHandler handler);
  /// Accepts the syntax of find(1): long options with one dash, and `!` for the ordered flag
  /// `--not`, which calls `on_negation`.
  void use_find_syntax(std::function<void()> on_negation);
  /// Adds a flag that is accepted for compatibility with Lustre's tools and has no effect.
  void add_ignored_flag(const std::string& name, const std::string& help);

  /// Stores the result of `parse(text)` in `destination`.
  template <class T, class Parse>
  void add_option(const Option& option, T& destination, Parse parse) {
    add_option(option, [&destination, parse = std::move(parse)](const std::string& text) {
      return parse(text).transform(
          [&destination](auto value) { destination = static_cast<T>(std::move(value)); });
    });
  }

  /// Appends the result of `parse(text)` to `destination` for each occurrence.
  template <class T, class Parse>
  void add_repeatable_option(Option option, std::vector<T>& destination, Parse parse) {
    option.repeatable = true;
    add_option(option, [&destination, parse = std::move(parse)](const std::string& text) {
      return parse(text).transform(
          [&destination](T value) { destination.push_back(std::move(value)); });
    });
  }

  /// Gives the option `name` a value unless the command line does. Call it from the handler of an
  /// option that was declared earlier.
  void set_default_value(const std::string& name, const std::string& value);
  /// Returns the last value of the option `name`, if it has one.
  [[nodiscard]] std::optional<std::string> get_value(const std::string& name) const;

  Flags add_subcommand(const std::string& name, const std::string& help);
  [[nodiscard]] Flags get_parent() const;
  /// Sets the function that runs after this command's arguments are parsed.
  void set_action(std::function<ExitStatus()> run);

  struct Description {
    std::string name;
    std::string help;
    /// `Option::name` holds all of an option's names, separated by commas.
    std::vector<Option> options{};
    std::vector<Description> subcommands{};
  };
  /// Returns the declared options and subcommands, recursively.
  [[nodiscard]] Description describe() const;

 private:
  void add_to_parser(const Option& option,
                     std::function<Result<void>(const std::vector<std::string>&)> handler);

  CLI::App* app_;
  NidResolver* resolver_;
};

/// Parses `argv` with the flags that `declare` adds, runs the selected command, and returns its
/// exit status.
int run_program(const std::string& name, const std::string& help, int argc, char** argv,
                const std::function<void(Flags)>& declare);

/// Like run_program(), for a remote command line. Returns a usage error instead of printing it.
Result<ExitStatus> run_arguments(std::vector<std::string> arguments,
                                 const std::function<void(Flags)>& declare);

/// Ignores a write error, which could not be reported anywhere.
void write_standard_error(std::string_view text);
/// Prints `error` to standard error, prefixed with the program name.
ExitStatus report_error(const Error& error);

}  // namespace ulnet::cli
