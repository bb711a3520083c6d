// The output of commands: a tree that is serialized as lnetctl's YAML or as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace ulnet::config {

/// An object's members in insertion order. The keys are const, so reallocation deep-copies every
/// value; the constructor reserves enough capacity for most objects.
template <class Key, class Value, class... Unused>
struct OrderedMap : nlohmann::ordered_map<Key, Value> {
  using nlohmann::ordered_map<Key, Value>::ordered_map;
  OrderedMap() { this->reserve(8); }
};

using Document = nlohmann::basic_json<OrderedMap>;

/// Uses the layout of Lustre 2.15, which every release parses. Strings other than plain words are
/// quoted and escaped.
std::string to_yaml(const Document& map);
std::string to_json(const Document& document);

}  // namespace ulnet::config
