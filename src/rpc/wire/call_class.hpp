// Clients and services queue each class of call separately, so that none waits behind bulk data.
#pragma once

#include <array>
#include <cstdint>
#include <ulnet/rpc/method.hpp>
#include <utility>

namespace ulnet::rpc {

enum class CallClass : std::uint8_t { urgent, plain, bulk };

constexpr CallClass classify_method(const Method<>& method) {
  if (method.urgent) return CallClass::urgent;
  return method.bulk == Bulk::none ? CallClass::plain : CallClass::bulk;
}

/// One `T` for each class, in order of priority.
template <class T>
struct PerCallClass {
  T& operator[](CallClass call_class) { return values[std::to_underlying(call_class)]; }
  const T& operator[](CallClass call_class) const { return values[std::to_underlying(call_class)]; }

  std::array<T, 3> values{};
};

}  // namespace ulnet::rpc
