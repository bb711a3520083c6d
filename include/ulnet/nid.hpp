// Network identifiers. A NID is an address on a net, written `192.0.2.7@tcp1`.
#pragma once

#if __cplusplus < 202302L
#error "ulnet requires C++23: compile with -std=c++23 or later"
#endif

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <expected>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace ulnet {

struct Error;

/// A value of type `T` or an Error. See <ulnet/error.hpp>.
template <class T>
using Result = std::expected<T, Error>;

/// The network type, with its wire value. Peers may report types that have no enumerator here.
enum class NetType : std::uint8_t {
  tcp = 2,
  o2ib = 5,
  lo = 9,
  gni = 13,
  gip = 14,
  ptlf = 15,
  kfi = 16,
  efa = 18,
  bxi3f = 19,
  any = 0xff,
};

/// One network, such as `tcp` or `o2ib3`. Nodes on different nets need a router between them.
struct Net {
  NetType type = NetType::any;
  std::uint16_t number = 0;

  static Result<Net> parse(std::string_view text);
  friend auto operator<=>(const Net&, const Net&) = default;
};

/// Identifies one network interface of one node. NIDs sort in the same order as in LNet.
class Nid {
 public:
  /// The address as 32-bit words, most significant first. IPv4 uses only the first word.
  using Address = std::array<std::uint32_t, 4>;

  /// Constructs the wildcard, which matches any NID.
  constexpr Nid() = default;
  constexpr Nid(Net net, std::uint32_t address) : Nid(net, {address}, 4) {}
  constexpr Nid(Net net, const Address& address, std::size_t address_bytes = 16)
      : address_(address),
        prefix_(static_cast<std::uint32_t>((address_bytes - 4) << 24U) |
                (static_cast<std::uint32_t>(net.type) << 16U) | net.number) {}

  /// Parses `ADDRESS@NET`. The net defaults to `tcp`. For host names, see resolve_nid().
  static Result<Nid> parse(std::string_view text);
  /// Returns `0@lo`, the loopback NID of every node.
  static constexpr Nid loopback() { return {Net{.type = NetType::lo}, 0}; }

  [[nodiscard]] constexpr Net net() const {
    return {.type = static_cast<NetType>(prefix_ >> 16U),
            .number = static_cast<std::uint16_t>(prefix_)};
  }
  [[nodiscard]] constexpr const Address& address() const { return address_; }
  [[nodiscard]] constexpr std::size_t address_bytes() const { return (prefix_ >> 24U) + 4U; }
  [[nodiscard]] constexpr bool is_any() const { return net().type == NetType::any; }
  /// Returns true if the address is wider than IPv4, which requires Lustre 2.16 or later.
  [[nodiscard]] constexpr bool is_large() const { return address_bytes() > 4; }
  /// Returns true if `other` has the same net and address size, so no router is needed to reach it.
  [[nodiscard]] constexpr bool is_neighbour_of(const Nid& other) const {
    return prefix_ == other.prefix_;
  }

  friend constexpr std::strong_ordering operator<=>(const Nid& a, const Nid& b) {
    return a.prefix_ != b.prefix_ ? a.prefix_ <=> b.prefix_ : a.address_ <=> b.address_;
  }
  // Without the attribute, GCC spends 3% of an acknowledged 64 B put in calls to this.
  [[gnu::always_inline]] friend constexpr bool operator==(const Nid& a, const Nid& b) {
    return a.address_[0] == b.address_[0] && a.prefix_ == b.prefix_ &&
           (!a.is_large() || a.address_ == b.address_);
  }

  friend constexpr std::size_t hash_value(const Nid& nid) {
    std::uint64_t hash = (std::uint64_t{nid.prefix_} << 32U) | nid.address_[0];
    for (std::size_t word = 1; nid.is_large() && word < nid.address_.size(); ++word) {
      hash = (hash * 0x9e3779b97f4a7c15U) + nid.address_[word];
    }
    return hash;
  }

 private:
  Address address_{};
  /// In wire layout: address size minus 4 (8 bits), net type (8 bits), net number (16 bits).
  std::uint32_t prefix_ = static_cast<std::uint32_t>(NetType::any) << 16U;
};

using Pid = std::uint32_t;
/// The PID of every kernel node, and of ulnet.
inline constexpr Pid lustre_pid = 12345;
inline constexpr Pid any_pid = 0xffffffff;

/// A process on a node. A Nid converts implicitly, with `lustre_pid`.
struct ProcessId {
  /// Constructs the wildcard, which matches any process on any node.
  constexpr ProcessId() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr ProcessId(const Nid& node, Pid process = lustre_pid) : nid(node), pid(process) {}
  friend bool operator==(const ProcessId&, const ProcessId&) = default;

  Nid nid;
  Pid pid = any_pid;
};

std::string to_string(Net net);
std::string to_string(const Nid& nid);
std::string to_string(const ProcessId& process);
/// Returns the address part of `nid`, which precedes the `@`.
std::string address_to_string(const Nid& nid);
std::ostream& operator<<(std::ostream& out, const Nid& nid);

}  // namespace ulnet

template <>
struct std::hash<ulnet::Nid> {
  std::size_t operator()(const ulnet::Nid& nid) const noexcept { return hash_value(nid); }
};
