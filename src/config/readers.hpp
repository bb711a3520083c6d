// One parser for each file format. Each takes the output of to_plain_text() and updates a
// SiteBuilder.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "config/site_builder.hpp"

namespace ulnet::config {

void read_lnet_conf(std::string_view text, SiteBuilder& builder);

bool is_routes_line(std::string_view line);
void read_routes_conf(std::string_view text, SiteBuilder& builder);

/// Applies `options MODULE NAME=VALUE`, for a parameter that does not define nets or routes.
void read_module_parameter(const std::string& module, const std::string& name,
                           const std::string& value, SiteBuilder& builder);

/// Accumulates the options of all modprobe.d files, which must be interpreted together.
class ModuleOptions {
 public:
  static bool is_directive(std::string_view line);

  void read(std::string_view text, SiteBuilder& builder);
  /// Call before parsing the other files, because the modules load before lnetctl runs.
  void add_nets_and_settings(SiteBuilder& builder) const;
  /// Call after parsing the other files, because the applicable routes depend on the nets.
  void add_routes(SiteBuilder& builder) const;

 private:
  struct Value {
    std::string text;
    SourceLocation location;
  };
  /// Returns the parameter's value, or "" if absent. Sets `builder.location` to the parameter's
  /// line.
  std::string_view get_value(const std::string& module, const std::string& name,
                             SiteBuilder& builder) const;

  std::map<std::pair<std::string, std::string>, Value> values_;
  SourceLocation first_location_;
};

}  // namespace ulnet::config
