// The address of a file system, in the syntax of the mount command.
#pragma once

#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/nid_resolver.hpp>
#include <vector>

namespace ulnet::fs {

struct Address {
  /// In failover order.
  std::vector<Nid> mgs_nids;
  std::string fs_name;
  /// Becomes the root. Empty, or a relative path.
  std::string subdirectory{};

  /// Parses `NID[,NID][:NID...]:/name[/subdirectory]`.
  static Result<Address> parse(std::string_view text);
  /// Like parse(), but the NIDs may have host names.
  static Result<Address> resolve(std::string_view text, NidResolver& resolver);
};

/// Names the whole file system: `subdirectory` is left out.
std::string to_string(const Address& address);

}  // namespace ulnet::fs
