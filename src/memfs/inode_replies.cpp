#include "memfs/inode_replies.hpp"

#include <sys/sysmacros.h>
#include <unistd.h>

#include "lustre/wire/xattr.hpp"
#include "memfs/store/directories.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

namespace valid = lustre::valid;

/// The kernel's new_encode_dev(), which equals its old encoding for numbers below 256.
std::uint32_t encode_device(std::uint64_t device) {
  const std::uint32_t minor_number = minor(device);
  return (minor_number & 0xffU) | (major(device) << 8U) | ((minor_number & ~0xffU) << 12U);
}

lustre::MdtBody make_attribute_body(const Inode& inode) {
  constexpr std::uint64_t always_valid = valid::id | valid::times | valid::birth_time |
                                         valid::mode | valid::type | valid::uid | valid::gid |
                                         valid::project_id | valid::flags | valid::link_count;
  const std::uint64_t size_bits = inode.layout_summary.has_exact_size
                                      ? valid::size | valid::blocks
                                      : valid::lazy_size | valid::lazy_blocks;
  return {.fid = inode.fid,
          .valid = always_valid | size_bits | (inode.is_regular_file() ? 0 : valid::device),
          .size_bytes = inode.size_bytes,
          .modification_time = inode.times.modification,
          .access_time = inode.times.access,
          .change_time = inode.times.change,
          .block_count = inode.block_count,
          .mode = inode.mode,
          .uid = inode.uid,
          .gid = inode.gid,
          .flags = inode.flags,
          .device = encode_device(inode.device),
          .link_count = inode.link_count,
          .project_id = inode.project_id,
          .birth_time = inode.birth_time};
}

/// Returns the contents of the layout buffer, and the `valid::` bits that announce them.
std::pair<lustre::Bytes, std::uint64_t> get_layout_buffer(const Inode& inode,
                                                          const lustre::MdtBody& query) {
  if (query.xattr_bytes == 0) return {};
  if (inode.is_regular_file() && query.has(valid::layout)) {
    return {encode_own_layout(inode), valid::layout};
  }
  if (S_ISLNK(inode.mode) && query.has(valid::link_target)) {
    const Bytes text = std::as_bytes(std::span(inode.link_target));
    lustre::Bytes bytes(text.begin(), text.end());
    bytes.resize(std::min<std::size_t>(bytes.size(), query.xattr_bytes - 1));
    bytes.push_back({});
    return {std::move(bytes), valid::link_target};
  }
  if (!inode.directory || !query.has(valid::directory_xattr)) return {};
  if (query.has(valid::directory_layout)) {
    return {encode_own_layout(inode), valid::directory_xattr | valid::directory_layout};
  }
  if (query.has(valid::default_directory_layout)) return {};
  return {inode.layout, valid::directory_xattr};
}

}  // namespace

Result<Inode*> find_local_inode(const Request& request, const fs::Fid& fid) {
  if (!fs::is_valid(fid)) return request.trap(std::format("the invalid FID {}", to_string(fid)));
  if (Inode* const inode = request.target.find_inode(fid)) return inode;
  return fs::fail_with_errno(request.cluster.store.find_inode(fid) != nullptr ? EREMOTE : ENOENT);
}

Result<void> check_permission(const Request& request, const Inode& inode,
                              const lustre::Identity& caller, unsigned permissions) {
  const auto& groups_by_uid = request.cluster.options.groups_by_uid;
  const auto entry = groups_by_uid.find(caller.uid);
  std::span<const std::uint32_t> groups;
  if (entry != groups_by_uid.end()) groups = entry->second;
  if (is_permitted(inode, caller, groups, permissions)) return {};
  return fs::fail_with_errno(EACCES);
}

Result<std::optional<Entry>> look_up_name(const Request& request, const fs::Fid& parent,
                                          std::string_view name, const lustre::Identity& caller) {
  const Result<Inode*> found = find_local_inode(request, parent);
  if (!found) {
    if (fs::get_errno(found.error()) == EREMOTE) return request.trap("a name to the wrong MDT");
    return fail(found.error());
  }
  const Inode& container = **found;
  if (!container.directory) return fs::fail_with_errno(ENOTDIR);
  if (container.link_count == 0) return fs::fail_with_errno(ESTALE);
  if (name.size() > lustre::max_name_bytes) return fs::fail_with_errno(ENAMETOOLONG);
  if (const auto permitted = check_permission(request, container, caller, X_OK); !permitted) {
    return fail(permitted.error());
  }
  if (name == ".") return Entry{container.fid, S_IFDIR};
  if (name == "..") return Entry{container.directory->parent, S_IFDIR};
  const Entry* const entry = find_entry(request.cluster.store, container, name);
  return entry != nullptr ? std::optional(*entry) : std::nullopt;
}

lustre::mdt::GetattrReply describe_inode(const Request& request, const Inode& inode,
                                         const lustre::MdtBody& query) {
  auto [layout, layout_bits] = get_layout_buffer(inode, query);
  lustre::mdt::GetattrReply reply{.body = make_attribute_body(inode), .layout = std::move(layout)};
  lustre::MdtBody& body = reply.body;
  body.xattr_bytes = static_cast<std::uint32_t>(reply.layout.size());
  if (!reply.layout.empty()) body.valid |= layout_bits;
  if (query.has(valid::max_layout_size)) {
    body.valid |= valid::max_layout_size;
    body.max_layout_bytes = request.cluster.store.max_layout_bytes;
  }
  if (query.has(valid::acl) && request.client.has_feature(lustre::feature::acl)) {
    body.valid |= valid::acl;
    if (const std::string* const acl = inode.find_xattr(lustre::xattr_name::access_acl)) {
      reply.acl.assign_range(std::as_bytes(std::span(*acl)));
      body.acl_bytes = static_cast<std::uint32_t>(acl->size());
    }
  }
  return reply;
}

lustre::MdtBody describe_remote_inode(const fs::Fid& fid) {
  return {.fid = fid, .valid = valid::id | valid::remote};
}

void add_dom_attributes(lustre::MdtBody& body, const lustre::Lvb& lvb) {
  body.valid |= valid::dom_size | valid::times;
  body.dom_size_bytes = lvb.size_bytes;
  body.dom_block_count = lvb.block_count;
  body.modification_time = lvb.modification_time;
  body.access_time = lvb.access_time;
  body.change_time = lvb.change_time;
}

}  // namespace ulnet::memfs
