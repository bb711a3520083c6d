#include "fs/metadata/path_calls.hpp"

#include <linux/fs.h>
#include <unistd.h>

#include "fs/metadata/path_walk.hpp"
#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/layout.hpp"
#include "lustre/wire/xattr.hpp"

namespace ulnet::fs::path_calls {
namespace {

using lustre::Intent;

/// Requires what PERM covers to be current.
Result<void> check_can_open(const Context& context, const Inode& inode) {
  const Attributes& attributes = inode.get_attributes();
  if (attributes.is_symbolic_link()) return fail_with_errno(ELOOP);
  if (!inode.permits(context.credentials, R_OK)) return fail_with_errno(EACCES);
  if (attributes.is_directory()) return fail_with_errno(EISDIR);
  if (!attributes.is_regular_file()) return fail_with_errno(EINVAL, "not a regular file");
  const LayoutRef layout = inode.get_cached_layout();
  return check_not_encrypted(inode).and_then(
      [&] { return layout ? lustre::check_readable(*layout) : Result<void>(); });
}

Task<Result<InodeRef>> resolve_readable_directory(Metadata& metadata, const Context& context,
                                                  const Location& location) {
  auto resolved = co_await resolve_path(metadata, context, location, Intent::getattr);
  if (!resolved) co_return fail(std::move(resolved.error()));
  if (!resolved->inode->get_attributes().is_directory()) co_return fail_with_errno(ENOTDIR);
  if (!resolved->inode->permits(context.credentials, R_OK)) co_return fail_with_errno(EACCES);
  co_return std::move(resolved->inode);
}

}  // namespace

Task<Result<Fid>> look_up(Metadata& metadata, const Context& context, Location location) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::lookup);
  if (!resolved) co_return fail(resolved.error());
  co_return resolved->inode->get_fid();
}

Task<Result<Attributes>> stat(Metadata& metadata, const Context& context, Location location,
                              AttributeMask mask) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::getattr);
  if (!resolved) co_return fail(resolved.error());
  co_return co_await metadata.stat(context, *resolved->inode, mask);
}

Task<Result<void>> check_access(Metadata& metadata, const Context& context, Location location,
                                unsigned permissions) {
  if ((permissions & ~unsigned{R_OK | W_OK | X_OK}) != 0) {
    co_return fail_with_errno(EINVAL, "permissions may have only R_OK, W_OK and X_OK");
  }
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::getattr);
  if (!resolved) co_return fail(resolved.error());
  const Inode& inode = *resolved->inode;
  if ((permissions & W_OK) != 0) {
    const std::uint64_t features = inode.get_mdt().get_target().client.get_features().flags;
    if ((features & lustre::feature::read_only) != 0) co_return fail_with_errno(EROFS);
    if ((inode.get_attributes().flags & FS_IMMUTABLE_FL) != 0) co_return fail_with_errno(EPERM);
  }
  if (!inode.permits(context.credentials, permissions)) co_return fail_with_errno(EACCES);
  co_return {};
}

Task<Result<std::string>> read_link(Metadata& metadata, const Context& context, Location location) {
  location.follow = false;
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::lookup);
  if (!resolved) co_return fail(resolved.error());
  co_return co_await metadata.read_link(context, *resolved->inode);
}

Task<Result<std::string>> get_xattr(Metadata& metadata, const Context& context, Location location,
                                    std::string name) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::lookup);
  if (!resolved) co_return fail(resolved.error());
  co_return co_await metadata.get_xattr(context, *resolved->inode, name);
}

Task<Result<std::vector<Xattr>>> get_xattrs(Metadata& metadata, const Context& context,
                                            Location location) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::lookup);
  if (!resolved) co_return fail(resolved.error());
  co_return co_await metadata.get_xattrs(context, *resolved->inode);
}

Task<Result<Acl>> get_acl(Metadata& metadata, const Context& context, Location location,
                          AclType type) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::lookup);
  if (!resolved) co_return fail(resolved.error());
  Inode& inode = *resolved->inode;
  if (type == AclType::access) co_return inode.get_acl();
  if (!inode.get_attributes().is_directory()) co_return Acl{};
  const auto value = co_await metadata.get_xattr(context, inode, lustre::xattr_name::default_acl);
  if (has_errno(value, ENODATA) || has_errno(value, EOPNOTSUPP)) co_return Acl{};
  if (!value) co_return fail(value.error());
  co_return lustre::decode_acl(std::as_bytes(std::span(*value)));
}

Task<Result<Layout>> get_layout(Metadata& metadata, const Context& context, Location location) {
  const auto resolved = co_await resolve_path(metadata, context, location, Intent::getattr);
  if (!resolved) co_return fail(resolved.error());
  Inode& inode = *resolved->inode;
  const bool is_readable = inode.permits(context.credentials, R_OK);
  if (inode.get_attributes().is_directory()) {
    if (!is_readable) co_return fail_with_errno(EACCES);
    co_return co_await metadata.get_default_layout(context, inode);
  }
  // A kernel client gives a file's layout to whoever can open either the file or its directory.
  if (!is_readable && resolved->parent) {
    const auto permitted = co_await metadata.check_permission(context, *resolved->parent, R_OK);
    if (!permitted) co_return fail(permitted.error());
  }
  if (!inode.get_attributes().is_regular_file()) co_return Layout{};
  const auto layout = co_await metadata.get_layout(context, inode);
  if (!layout) co_return fail(layout.error());
  co_return **layout;
}

Task<Result<DirectoryLayout>> get_directory_layout(Metadata& metadata, const Context& context,
                                                   Location location) {
  const auto directory = co_await resolve_readable_directory(metadata, context, location);
  if (!directory) co_return fail(directory.error());
  co_return co_await metadata.get_directory_layout(context, **directory);
}

Task<Result<OpenHandle>> open(Metadata& metadata, const Context& context, Location location) {
  constexpr unsigned max_attempt_count = 3;
  for (unsigned attempt_count = 1;; ++attempt_count) {
    auto resolved = co_await resolve_path(metadata, context, location, Intent::open);
    if (!resolved) co_return fail(std::move(resolved.error()));
    const auto checked = check_can_open(context, *resolved->inode);
    if (!checked) co_return fail(checked.error());

    Result<lustre::MdtHandle> handle = std::move(resolved->handle);
    if (!handle->is_open()) handle = co_await open_inode(context, *resolved->inode);
    if (handle) {
      co_return OpenHandle(std::move(resolved->inode), context.credentials, std::move(*handle));
    }
    // The name may have been given to another file since the lookup.
    if (!has_errno(handle, ENOENT) || !resolved->parent || attempt_count == max_attempt_count) {
      co_return fail(std::move(handle.error()));
    }
  }
}

Task<Result<std::unique_ptr<DirectoryStream>>> open_directory(Metadata& metadata,
                                                              const Context& context,
                                                              Location location,
                                                              DirectoryOptions options) {
  const auto resolved = co_await resolve_readable_directory(metadata, context, location);
  if (!resolved) co_return fail(resolved.error());
  const InodeRef& directory = *resolved;
  const DirectoryLayoutRef layout = directory->get_directory_layout();
  const auto checked = check_not_encrypted(*directory).and_then([&] {
    return layout ? lustre::check_readable(*layout) : Result<void>();
  });
  if (!checked) co_return fail(checked.error());

  // An MDT checks no permission when it returns pages. It may squash or map the caller's identity,
  // so where that could matter, an open lets it decide too.
  if (!is_world_readable(directory->get_attributes())) {
    const auto handle = co_await open_inode(context, *directory);
    if (!handle) co_return fail(handle.error());
  }
  const bool is_striped = layout && layout->is_striped();
  Result<std::vector<InodeRef>> stripes = std::vector{directory};
  if (is_striped) stripes = co_await metadata.load_stripes(context, layout);
  if (!stripes) co_return fail(std::move(stripes.error()));
  const bool has_lost_stripe = is_striped && stripes->size() < layout->stripes.size();
  co_return std::make_unique<DirectoryStream>(metadata, context.credentials, directory,
                                              std::move(*stripes), has_lost_stripe, options);
}

}  // namespace ulnet::fs::path_calls
