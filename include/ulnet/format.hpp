// std::formatter for NIDs and errors.
#pragma once

#include <format>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

namespace ulnet::detail {

struct ToStringFormatter : std::formatter<std::string_view> {
  template <class T, class Context>
  auto format(const T& value, Context& context) const {
    return std::formatter<std::string_view>::format(to_string(value), context);
  }
};

}  // namespace ulnet::detail

template <>
struct std::formatter<ulnet::Net> : ulnet::detail::ToStringFormatter {};
template <>
struct std::formatter<ulnet::Nid> : ulnet::detail::ToStringFormatter {};
template <>
struct std::formatter<ulnet::ProcessId> : ulnet::detail::ToStringFormatter {};
template <>
struct std::formatter<ulnet::Error> : ulnet::detail::ToStringFormatter {};
