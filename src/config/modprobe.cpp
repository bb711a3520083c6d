// Parses the files in /etc/modprobe.d.

#include <algorithm>
#include <array>
#include <charconv>
#include <format>

#include "config/module_syntax.hpp"
#include "config/readers.hpp"
#include "config/text.hpp"

namespace ulnet::config {
namespace {

constexpr auto directives = std::to_array<std::string_view>(
    {"options", "alias", "blacklist", "install", "remove", "softdep", "weakdep", "include"});
/// Non-numeric parameters, which have a different representation in lnet.conf.
constexpr auto structured_parameters =
    std::to_array<std::string_view>({"networks", "ip2nets", "routes", "forwarding", "ipif_name"});
constexpr std::size_t max_parameters = 4096;

struct Word {
  std::string text;
  std::size_t line = 0;
};

/// Splits each line into words and removes their quotes. A trailing backslash continues a line.
class Scanner {
 public:
  Scanner(std::string_view text, SiteBuilder& builder) : remaining_(text), builder_(builder) {}

  [[nodiscard]] bool is_at_end() const { return remaining_.empty() || builder_.has_error(); }

  /// Returns nullopt at the end of the line or at a comment.
  std::optional<Word> read_word() {
    while (peek_character() == ' ' || peek_character() == '\t') remaining_.remove_prefix(1);
    if (peek_character() == '\n' || peek_character() == '#') return std::nullopt;
    Word token{.line = line_};
    builder_.location.line = line_;
    char quote = 0;
    for (; peek_character() != '\n' &&
           (quote != 0 || (peek_character() != ' ' && peek_character() != '\t'));
         remaining_.remove_prefix(1)) {
      const char character = peek_character();
      if (character == quote) {
        quote = 0;
      } else if (quote == 0 && (character == '"' || character == '\'')) {
        quote = character;
      } else if (character != '"') {
        token.text += character;
      }
    }
    if (quote != 0) {
      builder_.set_error(std::format("unterminated {} quote; continue a line with \\", quote));
    }
    return token;
  }

  void skip_to_next_line() {
    while (peek_character() != '\n') remaining_.remove_prefix(1);
    take_until(remaining_, "\n");
    ++line_;
  }

 private:
  char peek_character() {
    for (; remaining_.starts_with("\\\n"); remaining_.remove_prefix(2)) ++line_;
    return remaining_.empty() ? '\n' : remaining_.front();
  }

  std::string_view remaining_;
  SiteBuilder& builder_;
  std::size_t line_ = 1;
};

/// modprobe and the kernel treat a dash in a name as an underscore.
std::string canonicalize_name(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '-', '_');
  return result;
}

/// The kernel parses a number with a leading 0 as octal.
std::string convert_octal(std::string_view text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, 8);
  const bool is_octal = text.starts_with('0') && error == std::errc{} && end == text.end();
  return is_octal ? std::to_string(number) : std::string(text);
}

}  // namespace

void read_module_parameter(const std::string& module, const std::string& name,
                           const std::string& value, SiteBuilder& builder) {
  const ModuleParameter* const parameter =
      name == "accept" && value == "none" ? nullptr : find_parameter(module, name);
  ParameterValues& settings = builder.site.settings;
  if (parameter != nullptr) builder.set_parameter(*parameter, convert_octal(value), settings);
  // lnet_peer_discovery_disabled is the inverse of `discovery`.
  if (parameter != nullptr && parameter->key == "discovery") {
    settings[parameter] = 1 - settings[parameter];
  }
  if (parameter == nullptr || !parameter->is_supported()) {
    builder.add_unused_setting(std::format("{} {}", module, name));
  }
  if (parameter != nullptr && parameter->section != Section::none) return;
  const char* const quote = value.find_first_of(" \t") != std::string::npos ? "\"" : "";
  builder.site.module_only_options.push_back(
      std::format("options {0} {1}={2}{3}{2}", module, name, quote, value));
}

bool ModuleOptions::is_directive(std::string_view line) {
  return std::ranges::contains(directives, take_until(line, " \t"));
}

void ModuleOptions::read(std::string_view text, SiteBuilder& builder) {
  for (Scanner scanner(text, builder); !scanner.is_at_end(); scanner.skip_to_next_line()) {
    const auto directive = scanner.read_word();
    if (!directive) continue;
    if (first_location_.file.empty()) first_location_ = builder.location;
    if (!is_directive(directive->text)) {
      builder.set_error(std::format("{:?} is not a modprobe directive", directive->text));
    }
    const auto module = scanner.read_word();
    if (!module) {
      return builder.set_error(std::format("directive {} requires a module name", directive->text));
    }
    if (directive->text != "options") {
      builder.add_unused_setting(directive->text + " " + module->text);
      continue;
    }
    while (const auto token = scanner.read_word()) {
      std::string_view value = token->text;
      const std::string name = canonicalize_name(take_until(value, "="));
      // Otherwise `networks = tcp1`, or an unquoted list with spaces, would be parsed only in part.
      if (module->text == "lnet" && (name.empty() || name.size() == token->text.size())) {
        return builder.set_error(
            std::format("{:?} is not NAME=VALUE; quote a value that contains spaces", token->text));
      }
      values_[{canonicalize_name(module->text), name}] = {std::string(value), builder.location};
      if (values_.size() > max_parameters) {
        return builder.set_error(
            std::format("the files have more than {} module parameters", max_parameters));
      }
    }
  }
}

std::string_view ModuleOptions::get_value(const std::string& module, const std::string& name,
                                          SiteBuilder& builder) const {
  const auto match = values_.find({module, name});
  if (match == values_.end()) return "";
  builder.location = match->second.location;
  return trim(match->second.text);
}

void ModuleOptions::add_nets_and_settings(SiteBuilder& builder) const {
  for (const auto& [names, value] : values_) {
    const auto& [module, name] = names;
    const bool is_lnet_module = module == "lnet" || module == "ksocklnd" || module == "ko2iblnd";
    if (is_lnet_module && std::ranges::contains(structured_parameters, name)) continue;
    builder.location = value.location;
    read_module_parameter(module, name, value.text, builder);
  }

  const std::string_view forwarding = get_value("lnet", "forwarding", builder);
  if (forwarding == "enabled" || forwarding == "disabled") {
    builder.site.routing = forwarding == "enabled";
  } else if (!forwarding.empty()) {
    builder.set_error(std::format("forwarding must be enabled or disabled, got {:?}", forwarding));
  }
  if (const auto name = get_value("ko2iblnd", "ipif_name", builder); !name.empty()) {
    builder.site.default_o2ib_interface = name;
  }
  const std::string_view networks = get_value("lnet", "networks", builder);
  read_networks(networks, builder);
  if (const auto rules = get_value("lnet", "ip2nets", builder); !rules.empty()) {
    if (!networks.empty()) {
      builder.set_error("networks and ip2nets are mutually exclusive; set only one");
    }
    read_ip2nets(rules, builder);
  }
}

void ModuleOptions::add_routes(SiteBuilder& builder) const {
  if (first_location_.file.empty()) return;
  builder.location = first_location_;
  if (get_value("lnet", "networks", builder).empty() && builder.site.nets.empty()) {
    read_networks("tcp", builder);
  }
  const bool is_gateway = read_routes(get_value("lnet", "routes", builder), builder);
  if (is_gateway && !builder.site.routing) builder.site.routing = true;
}

}  // namespace ulnet::config
