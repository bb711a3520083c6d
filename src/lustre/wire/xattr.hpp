// Lists of extended attributes, and POSIX ACLs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/attributes.hpp>
#include <vector>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

namespace xattr_name {
inline constexpr std::string_view access_acl = "system.posix_acl_access";
inline constexpr std::string_view default_acl = "system.posix_acl_default";
inline constexpr std::string_view layout = "trusted.lov";
inline constexpr std::string_view directory_layout = "trusted.lmv";
}  // namespace xattr_name

/// Empty `bytes` give an empty ACL. Fails unless the entries are complete and in Linux's order.
Result<fs::Acl> decode_acl(ByteView bytes);
/// An empty `acl` gives no bytes.
Bytes encode_acl(const fs::Acl& acl);

/// The last three buffers of mdt::XattrsIntentReply.
struct EncodedXattrs {
  /// Each is followed by a NUL.
  Bytes names;
  Bytes values;
  std::vector<std::uint32_t> value_sizes;
};
Result<std::vector<fs::Xattr>> decode_xattrs(ByteView names, ByteView values,
                                             std::span<const std::uint32_t> value_sizes);
EncodedXattrs encode_xattrs(std::span<const fs::Xattr> xattrs);

}  // namespace ulnet::lustre
