// The requests of an MDT, other than those for locks and for data.
#include <algorithm>
#include <memory>

#include "lustre/wire/xattr.hpp"
#include "memfs/editor.hpp"
#include "memfs/inode_replies.hpp"
#include "memfs/store/directories.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

using lustre::MdtBody;
namespace mdt = lustre::mdt;

/// Returns the inode that `body.fid` names.
Result<Inode*> find_body_inode(const Request& request, const MdtBody& body) {
  if (!body.has(lustre::valid::id)) return request.trap("a FID that is not marked as valid");
  return find_local_inode(request, body.fid);
}

/// Returns the value of the xattr `query.name`, or the list of names.
Result<lustre::Bytes> read_xattr(const Inode& inode, const mdt::GetXattrRequest& query) {
  const std::vector<fs::Xattr> xattrs = list_xattrs(inode);
  if (query.body.has(lustre::valid::xattr_list)) return lustre::encode_xattrs(xattrs).names;
  const auto xattr = std::ranges::find(xattrs, query.name, &fs::Xattr::name);
  if (xattr != xattrs.end()) {
    return std::as_bytes(std::span(xattr->value)) | std::ranges::to<lustre::Bytes>();
  }
  if (query.name == lustre::xattr_name::layout) return {};
  return fs::fail_with_errno(ENODATA);
}

}  // namespace

Task<Result<void>> handle_get_root(Request& request) {
  const auto query = request.decode<mdt::GetRootRequest>();
  if (!query) co_return fail(query.error());
  const Result<Inode*> root = resolve_path(request.cluster.store, query->subdirectory);
  if (!root) co_return fail(root.error());
  if (!(*root)->directory) co_return fs::fail_with_errno(ENOTDIR);
  co_return request.reply(mdt::GetRootReply{{.fid = (*root)->fid, .valid = lustre::valid::id}});
}

Task<Result<void>> handle_getattr(Request& request) {
  const auto query = request.decode<mdt::BodyRequest>();
  if (!query) co_return fail(query.error());
  const Result<Inode*> inode = find_body_inode(request, query->body);
  if (inode) co_return request.reply(describe_inode(request, **inode, query->body));
  if (fs::get_errno(inode.error()) != EREMOTE) co_return fail(inode.error());
  co_return request.reply(mdt::GetattrReply{describe_remote_inode(query->body.fid)});
}

Task<Result<void>> handle_getattr_by_name(Request& request) {
  const auto query = request.decode<mdt::LookupRequest>();
  if (!query) co_return fail(query.error());
  const MdtBody& body = query->body;
  Store& store = request.cluster.store;
  const bool is_raw_lookup = body.valid == lustre::valid::id;
  fs::Fid fid = body.fid;
  if (is_raw_lookup && query->name == "..") {
    // This form skips stripes, and needs no permission.
    const Result<Inode*> child = find_body_inode(request, body);
    if (!child) co_return fail(child.error());
    if (!(*child)->directory) co_return fs::fail_with_errno(ENOTDIR);
    Inode* const parent = store.find_inode(get_master(store, **child).directory->parent);
    if (parent == nullptr) co_return fs::fail_with_errno(ENOENT);
    fid = get_master(store, *parent).fid;
  } else if (!query->name.empty() && !body.has(lustre::valid::cross_reference)) {
    const auto entry = look_up_name(request, body.fid, query->name, body.caller);
    if (!entry) co_return fail(entry.error());
    fid = entry->value_or(Entry{}).fid;
  }

  const Inode* const inode = store.find_inode(fid);
  if (inode == nullptr) co_return fs::fail_with_errno(ENOENT);
  if (is_raw_lookup) co_return request.reply(mdt::GetattrReply{{.fid = fid, .valid = body.valid}});
  if (get_mdt(fid) == request.target.id) {
    co_return request.reply(describe_inode(request, *inode, body));
  }
  co_return request.reply(mdt::GetattrReply{describe_remote_inode(fid)});
}

Task<Result<void>> handle_get_xattr(Request& request) {
  const auto query = request.decode<mdt::GetXattrRequest>();
  if (!query) co_return fail(query.error());
  if (query->body.has(lustre::valid::xattr) == query->body.has(lustre::valid::xattr_list)) {
    co_return request.trap("neither or both of the flags for one xattr and for the list");
  }
  auto value = find_body_inode(request, query->body).and_then([&](const Inode* inode) {
    return read_xattr(*inode, *query);
  });
  if (!value) co_return fail(value.error());
  const MdtBody body{.valid = lustre::valid::xattr,
                     .xattr_bytes = static_cast<std::uint32_t>(value->size())};
  if (query->body.xattr_bytes == 0) value->clear();
  co_return request.reply(mdt::GetXattrReply{body, std::move(*value)});
}

/// As in Lustre, permissions are left to the client.
Task<Result<void>> handle_read_pages(Request& request) {
  const auto query = request.decode<mdt::BodyRequest>();
  if (!query) co_return fail(query.error());
  const Result<Inode*> directory = find_body_inode(request, query->body);
  if (!directory) co_return fail(directory.error());
  if (!(*directory)->directory) co_return fs::fail_with_errno(ENOTDIR);
  const std::size_t max_bytes =
      std::min(query->body.link_count, request.client.features.max_io_bytes) / lustre::page_bytes *
      std::size_t{lustre::page_bytes};
  if (max_bytes == 0) co_return request.trap("a request for less than one directory page");

  // A page holds at least 13 entries with the longest name.
  constexpr std::size_t min_entries_per_page = 13;
  const std::size_t max_page_count =
      ((*directory)->directory->entries.size() / min_entries_per_page) + 2;
  lustre::Bytes pages(std::min(max_bytes, max_page_count * lustre::page_bytes));
  pages.resize(write_directory_pages(**directory, query->body.size_bytes, pages));
  if (auto pushed = co_await request.push({.contiguous = pages}); !pushed) co_return pushed;
  co_return request.reply(MdtBody{});
}

Task<Result<void>> handle_close(Request& request) {
  constexpr std::uint64_t force_attributes = 0x200;  // MDS_ATTR_FORCE
  const auto close = request.decode<mdt::CloseRequest>();
  if (!close) co_return fail(close.error());
  if ((close->record.valid & force_attributes) != 0) co_return request.trap("MDS_ATTR_FORCE");
  if (!request.target.close(request.client, close->epoch.open_handle)) {
    co_return fs::fail_with_errno(ESTALE);
  }
  request.start_transaction();
  co_return request.reply(mdt::CloseReply{MdtBody{}});
}

Task<Result<void>> handle_sync_inode(Request& request) { co_return request.reply(MdtBody{}); }

Task<Result<void>> handle_restore(Request& request) {
  const auto restore = request.decode<mdt::RestoreRequest>();
  if (!restore) co_return fail(restore.error());
  if (restore->header.action != mdt::RestoreRequest::Header{}.action) {
    co_return fs::fail_with_errno(EROFS);
  }
  if (const auto file = find_local_inode(request, restore->item.fid); !file) {
    co_return fail(file.error());
  }
  if (auto restored =
          co_await run_editor(request.cluster, &Editor::restore_file, restore->item.fid);
      !restored) {
    co_return restored;
  }
  co_return request.reply(rpc::Nothing{});
}

Task<Result<void>> handle_modification(Request& request) {
  const auto operation = request.decode<lustre::RecordOperation>();
  if (operation == lustre::RecordOperation::open) co_return request.trap("an open as MDS_REINT");
  co_return fs::fail_with_errno(EROFS);
}

Task<Result<void>> handle_allocate_sequence(Request& request) {
  if (request.is_replay()) co_return request.trap("the replay of a SEQ_QUERY");
  co_return request.reply(request.cluster.store.allocate_sequence(request.target.id.index));
}

Task<Result<void>> handle_look_up_sequence(Request& request) {
  const auto query = request.decode<mdt::SequenceRequest>();
  if (!query) co_return fail(query.error());
  const std::optional<lustre::SequenceRange> range = find_sequence_range(query->range.start);
  if (!range || range->target_index >= request.cluster.store.get_mdt_count()) {
    co_return fs::fail_with_errno(ENOENT);
  }
  co_return request.reply(*range);
}

}  // namespace ulnet::memfs
