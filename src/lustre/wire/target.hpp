// The targets of a file system.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <ulnet/nid.hpp>
#include <vector>

namespace ulnet::lustre {

/// In listing order.
enum class TargetKind : std::uint8_t { mgs, mdt, ost };

constexpr std::string_view get_kind_name(TargetKind kind) {
  if (kind == TargetKind::mgs) return "MGS";
  return kind == TargetKind::mdt ? "MDT" : "OST";
}

/// The NIDs of one server.
using Host = std::vector<Nid>;

struct Target {
  TargetKind kind = TargetKind::ost;
  std::uint32_t index = 0;
  /// For example `scratch-OST000a_UUID`. Always printable.
  std::string uuid;
  /// The configured primary and failover servers.
  std::vector<Host> hosts{};
  /// The server that last registered the target with the MGS. Empty if none has since the MGS
  /// started.
  Host current_host{};
  /// False if an administrator has deactivated the target permanently. Clients do not connect to
  /// it.
  bool active = true;

  [[nodiscard]] std::string_view get_name() const {
    return std::string_view(uuid).substr(0, uuid.rfind("_UUID"));
  }
};

}  // namespace ulnet::lustre
