// Builds a Site while its configuration files are parsed.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/nid_resolver.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "config/site.hpp"

namespace ulnet::config {

struct SourceLocation {
  /// Empty for input from the command line.
  std::string_view file;
  std::size_t line = 0;
};

/// Stores the first error, so that a parser need not check for errors after each step.
class SiteBuilder {
 public:
  /// A host name in a NID is an error if `resolver` is null.
  explicit SiteBuilder(const Host& target_host, NidResolver* resolver = nullptr)
      : host(target_host), resolver_(resolver) {}

  void set_error(std::string_view reason);
  [[nodiscard]] bool has_error() const { return error_.has_value(); }
  template <class T>
  std::optional<T> unwrap_result(Result<T> result) {
    if (result) return std::move(*result);
    set_error(result.error().message);
    return std::nullopt;
  }

  void add_note(std::string_view message);
  /// Records the `name` of a setting that ulnet ignores.
  void add_unused_setting(std::string_view name);

  /// Subtracts `count` from the budget of NIDs and routes. Returns false if the budget is exceeded
  /// or an error is already set.
  bool consume_nid_budget(std::size_t count);
  /// Resolves no further host names once an error is set, because each lookup may take seconds.
  Result<Nid> read_nid(std::string_view text);
  std::vector<Nid> expand_nids(std::string_view nids);

  /// Returns null for `lo`, which every node has. The next call invalidates the pointer.
  Network* add_net(Net net);
  void add_interface(Network& network, std::string_view name, const Nid& configured_nid = {});
  void add_route(const Route& route);
  /// Merges `peer` into the existing peer with the same primary NID, if there is one.
  void add_peer(const Peer& peer);
  void set_parameter(const ModuleParameter& parameter, std::string_view value,
                     ParameterValues& settings);

  Result<Site> build() &&;

  const Host& host;
  /// The current input position, for errors and notes.
  SourceLocation location;
  Site site;

 private:
  [[nodiscard]] std::string format_message(std::string_view text) const;
  Result<Nid> select_local_nid(Net net, std::string_view name, const Nid& configured_nid);

  NidResolver* resolver_;
  std::optional<Error> error_;
  std::size_t nid_budget_ = max_site_nids;
  /// Indices into `site.routes` by net and gateway, and into `site.peers` by NID.
  std::map<std::pair<Net, Nid>, std::size_t> route_indices_;
  std::unordered_map<Nid, std::size_t> peer_indices_;
  /// By file and setting name: the line of the first occurrence.
  std::map<std::string_view, std::map<std::string, std::size_t, std::less<>>> unused_settings_;
};

}  // namespace ulnet::config
