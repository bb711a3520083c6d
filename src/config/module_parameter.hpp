// The kernel's module parameters: their names in modprobe.d and lnet.conf, and their mapping to
// Config.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>

namespace ulnet::config {

/// The lnet.conf section that contains a parameter, or `none`.
enum class Section : std::uint8_t { none, global, buffers, tunables, lnd_tunables };

/// Getter and setter of one Config field, in the kernel's units.
struct FieldAccessor {
  void (*set)(Config&, std::int64_t) = nullptr;
  std::int64_t (*get)(const Config&) = nullptr;
  /// Null unless a net can override the field, in `Config::net_credits`.
  void (*set_for_net)(Config&, Net, std::int64_t) = nullptr;
  std::optional<std::size_t> NetCredits::* net_override = nullptr;
};

struct ModuleParameter {
  /// Parses `text` with the syntax of `lnetctl` or of the kernel module.
  [[nodiscard]] Result<std::int64_t> parse_value(std::string_view text) const;
  /// The kernel treats 0 and -1 as "use the default" where they are outside the valid range.
  [[nodiscard]] bool is_default_marker(std::int64_t value) const { return value < min_value; }
  /// Returns true if the parameter maps to a Config field.
  [[nodiscard]] bool is_supported() const { return field.set != nullptr; }
  /// Returns true if lnet.conf sets the parameter for each net.
  [[nodiscard]] bool is_per_net() const {
    return section == Section::tunables || section == Section::lnd_tunables;
  }
  /// Returns true if ulnet also keeps a value for each net, and not only one for the node.
  [[nodiscard]] bool has_net_override() const { return field.net_override != nullptr; }
  /// Returns the value in effect on `net`. Requires is_supported().
  [[nodiscard]] std::int64_t get_value(const Config& config, Net net = {}) const;

  std::string_view module;
  std::string_view name;
  Section section = Section::none;
  std::string_view key{};
  FieldAccessor field{};
  std::int64_t min_value = INT32_MIN;
  std::int64_t max_value = INT32_MAX;
};

/// Ordered as in get_module_parameters().
using ParameterValues = std::map<const ModuleParameter*, std::int64_t>;

std::span<const ModuleParameter> get_module_parameters();
/// Both functions return null if no parameter matches.
const ModuleParameter* find_parameter(std::string_view module, std::string_view name);
const ModuleParameter* find_key(Section section, std::string_view key, NetType type = NetType::any);

/// If `parameter` differs between the two configurations, returns text such as "ksocklnd credits on
/// net tcp1 is 256, but 512 is requested".
std::optional<std::string> describe_difference(const ModuleParameter& parameter,
                                               const Config& actual, const Config& requested);

/// Returns the name of the kernel LND module for `type`, or "" if ulnet has no driver for `type`.
std::string_view get_driver_module(NetType type);

/// Parses a decimal or hexadecimal integer. If `max_value` is 1, also accepts boolean words such as
/// "yes" and "off".
Result<std::int64_t> parse_integer(std::string_view name, std::string_view text,
                                   std::int64_t min_value, std::int64_t max_value);

}  // namespace ulnet::config
