#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "config/document.hpp"

namespace ulnet::daemon {

using config::Document;

/// A Document whose long lists are converted and formatted in batches. A whole Document of the peer
/// table would take 50 times the memory of the table.
class Reply {
 public:
  enum class Format : std::uint8_t { yaml, json };
  /// Receives each part of the text. Returns false to cancel.
  using Sink = std::function<bool(std::string_view)>;

  Reply() = default;
  explicit Reply(Document map) { add_sections(std::move(map)); }

  /// Appends the members of `map`.
  void add_sections(Document map);
  /// Like add_sections(), for members that lnetctl would reject. In YAML they are comments that
  /// begin with config::extension_prefix.
  void add_extensions(Document map);
  /// Appends the list `key`. `convert` returns the Document of one of `items`.
  template <class Item, class Convert>
  void add_list(const std::string& key, std::vector<Item> items, Convert convert) {
    const std::size_t item_count = items.size();
    sections_.push_back({.key = key,
                         .value = Document::array(),
                         .item_count = item_count,
                         .make_item = [items = std::move(items), convert = std::move(convert)](
                                          std::size_t index) { return convert(items[index]); }});
  }
  void remove_empty_sections();
  [[nodiscard]] bool is_empty() const;

  /// Returns false if `sink` cancelled.
  [[nodiscard]] bool write(Format format, const Sink& sink) const;

 private:
  struct Section {
    [[nodiscard]] bool is_empty() const { return item_count == 0 && value.empty(); }
    /// Returns the text of the items from `first_index`, or of `value` if there are no items.
    [[nodiscard]] std::string format_batch(Format format, std::size_t first_index) const;

    std::string key;
    Document value;
    bool is_extension = false;
    std::size_t item_count = 0;
    std::function<Document(std::size_t)> make_item{};
  };

  std::vector<Section> sections_;
};

}  // namespace ulnet::daemon
