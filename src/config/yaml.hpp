// A YAML tree that preserves duplicate keys and line numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "config/site_builder.hpp"

namespace ulnet::config {

struct YamlNode {
  enum class Kind : std::uint8_t { scalar, list, map };
  struct Entry {
    /// Empty for a list item.
    std::string key;
    const YamlNode* value = nullptr;
    std::size_t line = 0;
  };

  [[nodiscard]] bool is_null() const {
    return kind == Kind::scalar && (text.empty() || text == "~" || text == "null");
  }

  Kind kind = Kind::scalar;
  std::string text{};
  std::vector<Entry> entries{};
  /// The size of this subtree with every alias expanded.
  std::size_t expanded_size = 1;
};

/// Returns the nodes of `text`. The first node is the list of documents.
std::deque<YamlNode> parse_yaml(std::string_view text, SiteBuilder& builder);

}  // namespace ulnet::config
