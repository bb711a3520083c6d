#include "config/yaml.hpp"

#include <yaml.h>

#include <format>
#include <map>
#include <optional>

namespace ulnet::config {
namespace {

/// Twice the number of values in a full export of `max_file_bytes`.
constexpr std::size_t max_expanded_size = 5'000'000;
constexpr std::size_t bytes_per_size_unit = 64;
constexpr std::size_t max_depth = 32;

std::string to_std_string(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

/// Builds the tree from libyaml events. An alias shares the node of its anchor.
class TreeBuilder {
 public:
  TreeBuilder(std::deque<YamlNode>& nodes, SiteBuilder& builder)
      : nodes_(nodes), builder_(builder) {
    open_collection(YamlNode::Kind::list, nullptr);
  }

  void handle_event(const yaml_event_t& event) {
    builder_.location.line = event.start_mark.line + 1;
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        return add_scalar(to_std_string(event.data.scalar.value), event.data.scalar.anchor);
      case YAML_ALIAS_EVENT:
        return add_alias(to_std_string(event.data.alias.anchor));
      case YAML_SEQUENCE_START_EVENT:
        return open_collection(YamlNode::Kind::list, event.data.sequence_start.anchor);
      case YAML_MAPPING_START_EVENT:
        return open_collection(YamlNode::Kind::map, event.data.mapping_start.anchor);
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        return close_collection();
      default:
        return;
    }
  }

 private:
  struct OpenCollection {
    YamlNode* value;
    std::string anchor;
    std::size_t line;
    std::optional<YamlNode::Entry> pending_entry{};
  };

  [[nodiscard]] bool is_expecting_key() const {
    return open_collections_.back().value->kind == YamlNode::Kind::map &&
           !open_collections_.back().pending_entry;
  }

  void add_expanded_size(std::size_t size) {
    open_collections_.back().value->expanded_size += size;
    total_size_ += size;
    if (total_size_ <= max_expanded_size) return;
    builder_.set_error(
        std::format("the file has more than {} values after alias expansion", max_expanded_size));
  }

  void add_scalar(std::string text, const yaml_char_t* anchor) {
    const std::size_t text_size = text.size() / bytes_per_size_unit;
    if (is_expecting_key()) {
      add_expanded_size(text_size);
      open_collections_.back().pending_entry = {.key = std::move(text),
                                                .line = builder_.location.line};
      return;
    }
    const YamlNode& value =
        nodes_.emplace_back(YamlNode{.text = std::move(text), .expanded_size = text_size + 1});
    if (anchor != nullptr) anchors_[to_std_string(anchor)] = &value;
    add_expanded_size(value.expanded_size);
    attach_value(value, builder_.location.line);
  }

  void add_alias(const std::string& name) {
    const auto match = anchors_.find(name);
    if (match == anchors_.end()) {
      return builder_.set_error(std::format("alias *{} has no matching anchor", name));
    }
    add_expanded_size(match->second->expanded_size);
    attach_value(*match->second, builder_.location.line);
  }

  void open_collection(YamlNode::Kind kind, const yaml_char_t* anchor) {
    if (open_collections_.size() > max_depth) {
      return builder_.set_error(std::format("YAML nesting exceeds {} levels", max_depth));
    }
    open_collections_.push_back({&nodes_.emplace_back(YamlNode{.kind = kind, .expanded_size = 0}),
                                 to_std_string(anchor), builder_.location.line});
    add_expanded_size(1);
  }

  void close_collection() {
    const OpenCollection collection = std::move(open_collections_.back());
    open_collections_.pop_back();
    if (!collection.anchor.empty()) anchors_[collection.anchor] = collection.value;
    open_collections_.back().value->expanded_size += collection.value->expanded_size;
    attach_value(*collection.value, collection.line);
  }

  void attach_value(const YamlNode& value, std::size_t line) {
    if (is_expecting_key()) return builder_.set_error("a YAML key must be a scalar");
    OpenCollection& parent = open_collections_.back();
    YamlNode::Entry entry =
        std::exchange(parent.pending_entry, std::nullopt).value_or(YamlNode::Entry{.line = line});
    entry.value = &value;
    parent.value->entries.push_back(std::move(entry));
  }

  std::deque<YamlNode>& nodes_;
  SiteBuilder& builder_;
  std::vector<OpenCollection> open_collections_;
  std::map<std::string, const YamlNode*> anchors_;
  std::size_t total_size_ = 0;
};

void report_syntax_error(const yaml_parser_t& parser, std::string_view text, SiteBuilder& builder) {
  builder.location.line = parser.problem_mark.line + 1;
  std::string reason =
      std::format("invalid YAML: {}", parser.problem != nullptr ? parser.problem : "");
  if (parser.context != nullptr) {
    reason +=
        std::format(" {} that begins on line {}", parser.context, parser.context_mark.line + 1);
  }
  if (text.substr(std::min(parser.problem_mark.index, text.size())).starts_with('\t')) {
    reason += "; indent with spaces, not tabs";
  }
  builder.set_error(reason);
}

}  // namespace

std::deque<YamlNode> parse_yaml(std::string_view text, SiteBuilder& builder) {
  std::deque<YamlNode> nodes;
  TreeBuilder tree_builder(nodes, builder);
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const yaml_char_t*>(text.data()),
                               text.size());
  for (bool has_more = true; has_more && !builder.has_error();) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) {
      report_syntax_error(parser, text, builder);
      break;
    }
    has_more = event.type != YAML_STREAM_END_EVENT;
    tree_builder.handle_event(event);
    yaml_event_delete(&event);
  }
  yaml_parser_delete(&parser);
  return nodes;
}

}  // namespace ulnet::config
