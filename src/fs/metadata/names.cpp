#include <unistd.h>

#include <format>

#include "fs/metadata/metadata.hpp"
#include "lustre/lmv/stripes.hpp"
#include "lustre/wire/directory_layout.hpp"

namespace ulnet::fs {
namespace {

/// Returns a function that tells whether the UPDATE bit of `directory` has been held since now.
auto watch_update_bit(const InodeRef& directory) {
  return [directory, epoch = directory ? directory->get_update_epoch() : 0] {
    return epoch != 0 && directory->get_update_epoch() == epoch;
  };
}

}  // namespace

Task<Result<NamedInode>> Metadata::look_up(const Context& context, Inode& directory,
                                           std::string_view name, lustre::Intent intent) {
  const auto permitted = (co_await check_permission(context, directory, X_OK)).and_then([&] {
    return check_not_encrypted(directory);
  });
  if (!permitted) co_return fail(permitted.error());
  if (name.size() > lustre::max_name_bytes) co_return fail_with_errno(ENAMETOOLONG);

  const DirectoryLayoutRef layout = directory.get_directory_layout();
  auto found = co_await look_up_in_layout(context, directory, name, intent);
  if (!has_errno(found, ENOENT)) co_return found;
  // If the directory has been split or merged meanwhile, the name may be in another stripe.
  const auto refreshed = co_await refresh(context, directory, inode_bit::permissions);
  if (!refreshed || directory.get_directory_layout() == layout) co_return found;
  co_return co_await look_up_in_layout(context, directory, name, intent);
}

Task<Result<NamedInode>> Metadata::look_up_in_layout(const Context& context, Inode& directory,
                                                     std::string_view name, lustre::Intent intent) {
  lustre::StripeFids parents{directory.get_fid()};
  if (const DirectoryLayoutRef& layout = directory.get_directory_layout()) {
    if (auto readable = lustre::check_readable(*layout); !readable) {
      co_return fail(readable.error());
    }
    if (layout->is_striped()) parents = lustre::list_candidate_stripes(*layout, name);
  }
  const lustre::Caller caller = directory.make_caller(context, X_OK);
  for (const Fid& parent : parents) {
    if (parent == Fid{}) continue;
    auto found = co_await look_up_in_stripe(context, caller, parent, name, intent);
    // ESTALE means that `parent` has been removed.
    if (!has_errno(found, ENOENT) && !has_errno(found, ESTALE)) co_return found;
  }
  if (std::ranges::contains(parents, Fid{})) co_return fail_lost_stripe(directory);
  co_return fail_with_errno(ENOENT);
}

Task<Result<NamedInode>> Metadata::look_up_in_stripe(const Context& context,
                                                     const lustre::Caller& caller, Fid parent,
                                                     std::string_view name, lustre::Intent intent) {
  if (const auto cached = names_.find(NameKeyView{.parent = parent, .name = name})) {
    if (!cached->fid) co_return fail_with_errno(ENOENT);
    // If an RPC is needed anyway, one by name cannot miss a file that is being replaced.
    const InodeRef inode = inodes_.find(*cached->fid);
    if (cached->is_remote ||
        (intent != lustre::Intent::open && inode && inode->covers(get_required_bits(intent)))) {
      co_return co_await load_named(context, *cached->fid, intent);
    }
  }
  auto found = co_await fetch_name(context, caller, parent, name, intent);
  if (intent != lustre::Intent::open || !has_errno(found, EACCES)) co_return found;
  // The MDT may not know all of the caller's groups. The file's group and ACL tell which to send.
  co_return co_await fetch_name(context, caller, parent, name, lustre::Intent::lookup);
}

Task<Result<NamedInode>> Metadata::fetch_name(const Context& context, const lustre::Caller& caller,
                                              Fid parent, std::string_view name,
                                              lustre::Intent intent) {
  using enum lustre::InodeReply::Outcome;
  const InodeRef directory = inodes_.find(parent);
  Result<lustre::MdtClient*> located = directory ? &directory->get_mdt() : nullptr;
  if (!directory) located = co_await mdts_.locate(parent, context.stop);
  if (!located) co_return fail(std::move(located.error()));
  lustre::MdtClient& mdt = **located;

  const auto has_held_update_bit = watch_update_bit(directory);
  auto reply = co_await mdt.look_up(caller, parent, name, intent);
  if (!reply) co_return fail(std::move(reply.error()));
  const auto cache_name = [&](const CachedName& value, const Fid& locked, std::uint64_t bit) {
    names_.insert({.parent = parent, .name = std::string(name)}, value, name.size(),
                  {.locks = mdt.get_target().locks, .fid = locked, .inode_bit = bit});
  };
  if (reply->outcome == absent) {
    if (has_held_update_bit()) cache_name({}, parent, inode_bit::update);
    co_return fail_with_errno(ENOENT);
  }

  const Fid fid = reply->body.fid;
  if ((lustre::get_covered_bits(reply->lock, fid) & inode_bit::lookup) != 0) {
    cache_name({.fid = fid, .is_remote = reply->outcome == remote}, fid, inode_bit::lookup);
  }
  if (reply->outcome == remote) {
    reply->lock = {};
    co_return co_await load_named(context, fid, intent);
  }
  auto inode = inodes_.apply(mdt, *reply);
  if (!inode) co_return fail(std::move(inode.error()));
  co_return NamedInode{.inode = std::move(*inode), .handle = std::move(reply->handle)};
}

Task<Result<NamedInode>> Metadata::load_named(const Context& context, Fid fid,
                                              lustre::Intent intent) {
  auto inode = co_await load(context, fid, get_required_bits(intent));
  if (!inode) co_return fail(std::move(inode.error()));
  co_return NamedInode{.inode = std::move(*inode)};
}

Task<Result<Fid>> Metadata::get_parent(const Context& context, Inode& directory) {
  if (directory.get_fid() == root_) co_return root_;
  co_return co_await directory.get_mdt().get_parent(lustre::Caller(context), directory.get_fid());
}

Task<Result<PagesRef>> Metadata::read_pages(const Context& context, Inode& directory,
                                            std::uint64_t start_hash, std::uint32_t size_bytes) {
  const std::pair key(directory.get_fid(), start_hash);
  if (auto cached = pages_.find(key)) co_return std::move(*cached);

  lustre::MdtClient& mdt = directory.get_mdt();
  const auto has_held_update_bit = watch_update_bit(&directory);
  auto fetched =
      co_await mdt.read_pages(lustre::Caller(context), key.first, start_hash, size_bytes);
  if (!fetched) co_return fail(std::move(fetched.error()));
  auto pages = std::make_shared<const lustre::DirectoryPages>(std::move(*fetched));
  if (has_held_update_bit()) {
    pages_.insert(
        key, pages,
        pages->bytes.capacity() + (pages->entries.capacity() * sizeof(lustre::PageEntry)),
        {.locks = mdt.get_target().locks, .fid = key.first, .inode_bit = inode_bit::update});
  }
  co_return pages;
}

std::unexpected<Error> fail_lost_stripe(const Inode& directory) {
  return fail_with_errno(
      EIO, std::format("a stripe of directory {} is lost", to_string(directory.get_fid())));
}

}  // namespace ulnet::fs
