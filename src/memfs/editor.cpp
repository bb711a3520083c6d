#include "memfs/editor.hpp"

#include <format>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/layout.hpp"
#include "lustre/wire/xattr.hpp"
#include "memfs/store/directories.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

namespace inode_bit = lustre::inode_bit;

/// What a change of the mode, the owner or the access ACL revokes.
constexpr std::uint64_t permission_lock_bits =
    inode_bit::lookup | inode_bit::permissions | inode_bit::xattr;

void apply_times(Times& times, const AttributeChanges& changes, std::int64_t now) {
  if (changes.access_time) times.access = changes.access_time->time_since_epoch().count();
  if (changes.modification_time) {
    times.modification = changes.modification_time->time_since_epoch().count();
  }
  times.change = now;
}

}  // namespace

Task<> Editor::lock_inode(TargetId mdt, fs::Fid fid, std::uint64_t inode_bits, LockMode mode) {
  if (const auto scope = lustre::LockScope::for_inode(fid, inode_bits)) {
    LocalLock lock = co_await cluster_.get_target(mdt).locks.acquire(*scope, mode, LocalUse::tree);
    locks_.push_back(std::move(lock));
  }
}

Task<> Editor::lock_inode(Inode& inode, std::uint64_t inode_bits, LockMode mode) {
  for (const Inode* const part : list_with_stripes(inode)) {
    co_await lock_inode(get_mdt(part->fid), part->fid, inode_bits, mode);
  }
}

Task<> Editor::lock_data(const fs::Layout& layout, std::uint64_t start, std::uint64_t end) {
  for (const StripeAddress& stripe : list_stripes(layout)) {
    const fs::LayoutComponent& component = *stripe.component;
    if (component.end < start || component.start >= end) continue;
    if (component.is_on_mdt()) {
      co_await lock_inode(stripe.target, component.file_fid, inode_bit::dom,
                          LockMode::protected_write);
      continue;
    }
    const std::uint64_t first = lustre::get_object_offset(component, stripe.stripe_index, start);
    const std::uint64_t limit = lustre::get_object_offset(component, stripe.stripe_index, end);
    const auto scope = lustre::LockScope::for_extent(stripe.object, {first, limit - 1});
    if (first == limit || !scope) continue;
    LocalLock lock = co_await cluster_.get_target(stripe.target)
                         .locks.acquire(*scope, LockMode::protected_write, LocalUse::tree);
    locks_.push_back(std::move(lock));
  }
}

std::vector<Inode*> Editor::list_with_stripes(Inode& inode) {
  std::vector<Inode*> parts{&inode};
  if (inode.directory && inode.directory->layout.is_striped()) {
    parts.append_range(list_containers(store_, inode));
  }
  return parts;
}

void Editor::apply_changes(Inode& inode, const AttributeChanges& changes) {
  const std::int64_t now = get_current_time();
  for (Inode* const part : list_with_stripes(inode)) {
    if (changes.mode) set_permission_bits(*part, *changes.mode);
    part->uid = changes.uid.value_or(part->uid);
    part->gid = changes.gid.value_or(part->gid);
    part->project_id = changes.project_id.value_or(part->project_id);
    part->flags = changes.flags.value_or(part->flags);
    apply_times(part->times, changes, now);
  }
  if (!inode.is_regular_file() || (!changes.access_time && !changes.modification_time)) return;
  const fs::Layout layout = get_layout(inode);
  for (const StripeAddress& stripe : list_stripes(layout)) {
    store_.get_volume(stripe.target).update(stripe.object, [&](Object& object) {
      apply_times(object.times, changes, now);
    });
  }
}

Task<Result<void>> Editor::set_attributes(std::string path, AttributeChanges changes) {
  const Result<Inode*> found = resolve_path(store_, path);
  if (!found) co_return fail(found.error());
  Inode& inode = **found;
  const bool changes_permissions = changes.mode || changes.uid || changes.gid;
  co_await lock_inode(inode, inode_bit::update | (changes_permissions ? permission_lock_bits : 0),
                      LockMode::protected_write);
  if (inode.is_regular_file() && (changes.access_time || changes.modification_time)) {
    const fs::Layout layout = get_layout(inode);
    co_await lock_data(layout);
  }
  apply_changes(inode, changes);
  co_return {};
}

Task<Result<void>> Editor::set_xattr(std::string path, std::string name,
                                     std::optional<std::string> value) {
  const Result<Inode*> inode = resolve_path(store_, path);
  if (!inode) co_return fail(inode.error());
  const bool is_access_acl = name == lustre::xattr_name::access_acl;
  co_await lock_inode(
      **inode, inode_bit::update | (is_access_acl ? permission_lock_bits : inode_bit::xattr));
  for (Inode* const part : list_with_stripes(**inode)) {
    if (auto changed = memfs::set_xattr(store_, *part, name, value); !changed) co_return changed;
  }
  apply_changes(**inode, {});
  co_return {};
}

Task<Result<void>> Editor::set_default_layout(std::string path, std::string layout) {
  auto request = lustre::parse_layout_options(layout);
  if (!request) co_return fail(request.error());
  const Result<Inode*> inode = resolve_path(store_, path);
  if (!inode) co_return fail(inode.error());
  if (!(*inode)->directory) co_return fs::fail_with_errno(ENOTDIR);
  for (fs::LayoutComponent& component : request->components) {
    if (component.requested_osts.empty()) continue;
    component.magic = fs::layout_magic::specific;
    if (!request->is_composite()) request->magic = component.magic;
  }
  co_await lock_inode(**inode, inode_bit::update | inode_bit::xattr);
  (*inode)->layout = lustre::encode_layout(*request);
  co_return {};
}

Task<Result<void>> Editor::set_raw_layout(std::string path, std::vector<std::byte> bytes) {
  const Result<Inode*> inode = resolve_path(store_, path);
  if (!inode) co_return fail(inode.error());
  co_await lock_inode(**inode, inode_bit::all);
  (*inode)->raw_layout = std::move(bytes);
  co_return {};
}

Task<Result<void>> Editor::hold_locks(std::string path, LockScope scope) {
  const Result<Inode*> inode = resolve_path(store_, path);
  if (!inode) co_return fail(inode.error());
  if (scope == LockScope::inode) {
    co_await lock_inode(**inode, inode_bit::all);
  } else {
    const fs::Layout layout = get_layout(**inode);
    co_await lock_data(layout);
  }
  cluster_.held_locks.append_range(std::views::as_rvalue(locks_));
  co_return {};
}

}  // namespace ulnet::memfs
