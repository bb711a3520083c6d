#include <unistd.h>

#include <algorithm>

#include "fs/metadata/metadata.hpp"
#include "lustre/wire/xattr.hpp"

namespace ulnet::fs {
namespace {

namespace xattr_name = lustre::xattr_name;

/// These change without a revocation of the XATTR bit.
bool is_uncacheable(std::string_view name) {
  return name == xattr_name::access_acl || name == xattr_name::layout || name == "trusted.som" ||
         name.starts_with("lustre.");
}

/// Requires what PERM covers to be current.
int get_read_error(const Context& context, const Inode& inode, std::string_view name) {
  const int error_number = get_xattr_access_error(context.credentials, inode.get_attributes(),
                                                  inode.permits(context.credentials, R_OK), name);
  const std::uint64_t features = inode.get_mdt().get_target().client.get_features().flags;
  const bool is_disabled =
      (name.starts_with("user.") && (features & lustre::feature::xattr) == 0) ||
      (name.starts_with("system.") && (features & lustre::feature::acl) == 0);
  return error_number == 0 && is_disabled ? EOPNOTSUPP : error_number;
}

std::string encode_access_acl(const Inode& inode) {
  return lustre::to_text(lustre::encode_acl(inode.get_acl()));
}

}  // namespace

Task<Result<XattrsRef>> Metadata::load_xattrs(const Context& context, Inode& inode) {
  const Fid& fid = inode.get_fid();
  if (auto cached = xattrs_.find(fid)) co_return std::move(*cached);

  auto reply = co_await inode.get_mdt().lock_xattrs(lustre::Caller(context), fid);
  if (!reply) co_return fail(std::move(reply.error()));
  std::erase_if(reply->xattrs, [](const Xattr& xattr) { return is_uncacheable(xattr.name); });
  auto xattrs = std::make_shared<const std::vector<Xattr>>(std::move(reply->xattrs));
  if ((lustre::get_covered_bits(reply->lock, fid) & inode_bit::xattr) != 0) {
    std::size_t heap_bytes = xattrs->capacity() * sizeof(Xattr);
    for (const Xattr& xattr : *xattrs) heap_bytes += xattr.name.size() + xattr.value.size();
    xattrs_.insert(
        fid, xattrs, heap_bytes,
        {.locks = inode.get_mdt().get_target().locks, .fid = fid, .inode_bit = inode_bit::xattr});
  }
  co_return xattrs;
}

Task<Result<std::string>> Metadata::get_xattr(const Context& context, Inode& inode,
                                              std::string_view name) {
  const auto refreshed = co_await refresh(context, inode, inode_bit::permissions);
  if (!refreshed) co_return fail(refreshed.error());
  if (const int error_number = get_read_error(context, inode, name)) {
    co_return fail_with_errno(error_number);
  }
  if (name == xattr_name::access_acl) {
    if (inode.get_acl().empty()) co_return fail_with_errno(ENODATA);
    co_return encode_access_acl(inode);
  }
  if (is_uncacheable(name)) {
    // `lustre.lov` is the name under which ordinary users read the layout.
    const auto value = co_await inode.get_mdt().get_xattr(
        lustre::Caller(context), inode.get_fid(), name == "lustre.lov" ? xattr_name::layout : name);
    if (value && value->empty()) co_return fail_with_errno(ENODATA);
    co_return value.transform(lustre::to_text);
  }
  const auto xattrs = co_await load_xattrs(context, inode);
  if (!xattrs) co_return fail(xattrs.error());
  const auto xattr = std::ranges::find(**xattrs, name, &Xattr::name);
  if (xattr == (*xattrs)->end()) co_return fail_with_errno(ENODATA);
  co_return xattr->value;
}

Task<Result<std::vector<Xattr>>> Metadata::get_xattrs(const Context& context, Inode& inode) {
  const auto xattrs = co_await load_xattrs(context, inode);
  if (!xattrs) co_return fail(xattrs.error());
  const auto refreshed = co_await refresh(context, inode, inode_bit::permissions);
  if (!refreshed) co_return fail(refreshed.error());

  std::vector<Xattr> readable;
  for (const Xattr& xattr : **xattrs) {
    if (get_read_error(context, inode, xattr.name) == 0) readable.push_back(xattr);
  }
  if (!inode.get_acl().empty()) {
    readable.push_back(
        {.name = std::string(xattr_name::access_acl), .value = encode_access_acl(inode)});
  }
  co_return readable;
}

}  // namespace ulnet::fs
