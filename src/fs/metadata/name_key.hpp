// The key of the name cache, which can be searched without copying the name.
#pragma once

#include <boost/container_hash/hash.hpp>
#include <cstddef>
#include <string>
#include <string_view>
#include <ulnet/fs/fid.hpp>

namespace ulnet::fs {

template <class String>
struct BasicNameKey {
  /// A plain directory, or a stripe.
  Fid parent;
  String name;

  template <class OtherString>
  bool operator==(const BasicNameKey<OtherString>& other) const {
    return parent == other.parent && name == other.name;
  }
};

using NameKey = BasicNameKey<std::string>;
using NameKeyView = BasicNameKey<std::string_view>;

struct NameHash {
  using is_transparent = void;  // NOLINT(readability-identifier-naming)

  template <class String>
  std::size_t operator()(const BasicNameKey<String>& key) const {
    std::size_t hash = hash_value(key.parent);
    boost::hash_combine(hash, std::string_view(key.name));
    return hash;
  }
};

}  // namespace ulnet::fs
