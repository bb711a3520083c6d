// Sets of NIDs, in the syntax of Lustre's tools and configuration files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <vector>

namespace ulnet {

/// A set of NIDs on one net: `10.0.[1,3].[2-20/2]@tcp1`, `10.1.0.0/16@tcp`, `*@o2ib`, `[0-63]@gni`,
/// or a single NID.
class NidRange {
 public:
  static Result<NidRange> parse(std::string_view text);

  [[nodiscard]] Net net() const { return net_; }
  [[nodiscard]] bool contains(const Nid& nid) const;
  /// Returns the NIDs in input order. Fails, without enumerating them, if there are more than
  /// `limit`.
  [[nodiscard]] Result<std::vector<Nid>> expand(std::size_t limit) const;

  struct Stride {
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    std::uint32_t step = 1;
  };
  /// The allowed values of one address component.
  using Field = std::vector<Stride>;

 private:
  Net net_;
  /// Four fields for IPv4, sixteen for IPv6, one for a numeric address, or none for `*`.
  std::vector<Field> fields_;
};

inline constexpr std::size_t default_nid_limit = 65536;

/// Expands NIDs and ranges separated by spaces or commas, and removes duplicates.
Result<std::vector<Nid>> parse_nids(std::string_view list, std::size_t limit = default_nid_limit);

}  // namespace ulnet
