// The changes to a regular file's data and layout.
#include <format>
#include <ulnet/fs/error.hpp>

#include "memfs/editor.hpp"
#include "memfs/store/directories.hpp"

namespace ulnet::memfs {
namespace {

/// UPDATE covers a size that the MDT has reported as exact.
constexpr std::uint64_t layout_lock_bits =
    lustre::inode_bit::layout | lustre::inode_bit::update | lustre::inode_bit::xattr;

Result<void> add_extent(Store& store, SparseData& data, std::uint64_t offset,
                        std::vector<std::byte> bytes) {
  if (bytes.empty()) return {};
  if (offset > max_object_bytes - bytes.size()) return fs::fail_with_errno(EFBIG);
  return Slice::create(store.capacity, std::move(bytes)).transform([&](Slice slice) {
    data.write(offset, std::move(slice));
  });
}

Result<SparseData> take_contents(Store& store, FileOptions& options) {
  SparseData data;
  data.truncate(options.min_size_bytes);
  Result<void> result = add_extent(store, data, 0, std::move(options.data));
  for (auto& [offset, bytes] : options.extents) {
    if (result) result = add_extent(store, data, offset, std::move(bytes));
  }
  return result.transform([&] { return std::move(data); });
}

/// Returns a layout whose new objects hold `data`.
Result<fs::Layout> store_contents(Store& store, const fs::Fid& fid, fs::Layout request,
                                  const SparseData& data) {
  Result<fs::Layout> layout = create_layout(store, fid, std::move(request));
  if (!layout) return layout;
  if (const auto stored = replace_data(store, *layout, data); !stored) {
    destroy_objects(store, *layout);
    return fail(stored.error());
  }
  return layout;
}

}  // namespace

Result<Inode*> Editor::resolve_file(std::string_view path) {
  Result<Inode*> inode = resolve_path(store_, path);
  if (!inode || (*inode)->is_regular_file()) return inode;
  return fs::fail_with_errno((*inode)->directory ? EISDIR : EINVAL,
                             std::format("{:?} is not a regular file", path));
}

Task<Result<fs::Fid>> Editor::create_file(std::string path, FileOptions options) {
  auto request = lustre::parse_layout_options(options.layout);
  if (!request) co_return fail(request.error());
  const Result<Name> name = co_await reserve_name(path);
  if (!name) co_return fail(name.error());
  if (request->components.empty()) request = get_layout(get_master(store_, *name->container));
  if (request->components.empty()) request = get_layout(store_.get_inode(root_fid));
  const Result<SparseData> data = take_contents(store_, options);
  if (!data) co_return fail(data.error());

  const auto created = store_.create_inode(get_mdt(name->container->fid).index, S_IFREG | 0644U);
  if (!created) co_return fail(created.error());
  Inode& file = **created;
  Result<fs::Layout> layout = store_contents(store_, file.fid, std::move(*request), *data);
  if (!layout) {
    store_.destroy_if_unused(file);
    co_return fail(layout.error());
  }
  set_layout(store_, file, *layout);
  update_size(store_, file, *layout);
  apply_changes(file, options.attributes);
  add_name(*name, file);
  co_return file.fid;
}

Task<Result<fs::Layout>> Editor::prepare_write(Inode& file, std::uint64_t start, std::uint64_t end,
                                               std::uint64_t stale_end) {
  const fs::Layout previous = get_layout(file);
  Result<fs::Layout> layout = previous;
  if (previous.components.empty()) layout = create_layout(store_, file.fid, {});
  if (!layout) co_return layout;
  mark_stale_mirrors(*layout, start, stale_end);
  if (const auto prepared = instantiate_range(store_, *layout, start, end); !prepared) {
    co_return fail(prepared.error());
  }
  if (*layout != previous) co_await lock_inode(file, layout_lock_bits);
  co_await lock_data(*layout, start, stale_end);
  if (*layout != previous) set_layout(store_, file, *layout);
  co_return layout;
}

void Editor::finish_write(Inode& file, const fs::Layout& layout) {
  update_size(store_, file, layout);
  // Data on the MDT has the times of the inode.
  const Volume& volume = store_.get_volume(get_mdt(file.fid));
  if (const Object* const object = volume.find(lustre::to_resource(file.fid))) {
    file.times.merge(object->times);
  }
}

Task<Result<void>> Editor::write(std::string path, std::uint64_t offset,
                                 std::vector<std::byte> data) {
  const Result<Inode*> file = resolve_file(path);
  if (!file) co_return fail(file.error());
  SparseData written;
  if (auto added = add_extent(store_, written, offset, std::move(data)); !added) co_return added;
  if (written.get_size() == 0) co_return {};
  const auto layout =
      co_await prepare_write(**file, offset, written.get_size(), written.get_size());
  if (!layout) co_return fail(layout.error());
  write_data(store_, *layout, offset, written.get_extents().begin()->second);
  finish_write(**file, *layout);
  co_return {};
}

Task<Result<void>> Editor::truncate(std::string path, std::uint64_t size_bytes) {
  const Result<Inode*> file = resolve_file(path);
  if (!file) co_return fail(file.error());
  if (size_bytes > max_object_bytes) co_return fs::fail_with_errno(EFBIG);
  co_await lock_inode(**file, lustre::inode_bit::update, LockMode::protected_write);
  // The object that holds the last byte records the size.
  const std::uint64_t last_offset = std::max<std::uint64_t>(size_bytes, 1) - 1;
  const auto layout = co_await prepare_write(**file, last_offset, last_offset + 1, fs::end_of_file);
  if (!layout) co_return fail(layout.error());
  truncate_data(store_, *layout, size_bytes);
  (*file)->times.mark_modified(get_current_time());
  finish_write(**file, *layout);
  co_return {};
}

Task<Result<void>> Editor::resync_mirrors(std::string path) {
  const Result<Inode*> found = resolve_file(path);
  if (!found) co_return fail(found.error());
  Inode& file = **found;
  fs::Layout layout = get_layout(file);
  if (layout.mirror_count < 2) co_return fs::fail_with_errno(EINVAL, "the file has no mirrors");
  co_await lock_inode(file, layout_lock_bits);
  co_await lock_data(layout);
  const SparseData data = collect_data(store_, layout);
  const Times times = merge_times(store_, file);
  for (fs::LayoutComponent& component : layout.components) {
    component.flags &= ~fs::component_flag::stale;
  }
  layout.flags = fs::layout_flag::read_only;
  if (auto stored = replace_data(store_, layout, data); !stored) co_return stored;
  set_layout(store_, file, layout);
  keep_times(file, layout, times);
  co_return {};
}

void Editor::keep_times(Inode& file, const fs::Layout& layout, const Times& times) {
  update_size(store_, file, layout);
  apply_changes(file,
                {.access_time = fs::Timestamp(std::chrono::seconds(times.access)),
                 .modification_time = fs::Timestamp(std::chrono::seconds(times.modification))});
}

Task<Result<void>> Editor::replace_layout(Inode& file, fs::Layout request, SparseData data) {
  const fs::Layout previous = get_layout(file);
  if (file.layout_summary.dom_end != 0 &&
      std::ranges::any_of(request.components, &fs::LayoutComponent::is_on_mdt)) {
    co_return fs::fail_with_errno(EOPNOTSUPP, "both layouts have a component on the MDT");
  }
  co_await lock_inode(file, layout_lock_bits | lustre::inode_bit::dom);
  co_await lock_data(previous);
  const Times times = merge_times(store_, file);
  Result<fs::Layout> layout = store_contents(store_, file.fid, std::move(request), data);
  if (!layout) co_return fail(layout.error());
  destroy_objects(store_, previous);
  set_layout(store_, file, *layout);
  file.archive.reset();
  keep_times(file, *layout, times);
  co_return {};
}

Task<Result<void>> Editor::migrate_file(std::string path, std::string layout) {
  auto request = lustre::parse_layout_options(layout);
  if (!request) co_return fail(request.error());
  const Result<Inode*> file = resolve_file(path);
  if (!file) co_return fail(file.error());
  if ((*file)->archive) co_return fs::fail_with_errno(ENODATA, "the file is released");
  SparseData data = collect_data(store_, get_layout(**file));
  co_return co_await replace_layout(**file, std::move(*request), std::move(data));
}

Task<Result<void>> Editor::release_file(std::string path, bool is_restorable) {
  const Result<Inode*> found = resolve_file(path);
  if (!found) co_return fail(found.error());
  Inode& file = **found;
  if (file.archive) co_return fs::fail_with_errno(EALREADY, "the file is released");
  const fs::Layout previous = get_layout(file);
  co_await lock_inode(file, layout_lock_bits);
  co_await lock_data(previous);
  file.times = merge_times(store_, file);
  file.archive = std::make_unique<Archive>(collect_data(store_, previous), remove_objects(previous),
                                           is_restorable);
  destroy_objects(store_, previous);
  fs::Layout released{.components = {{.pattern = fs::pattern::raid0 | fs::pattern::released,
                                      .file_fid = file.fid,
                                      .stripe_size = max_payload_bytes}},
                      .magic = fs::layout_magic::plain};
  set_layout(store_, file, released);
  file.block_count = std::min<std::uint64_t>(file.size_bytes, 1);
  co_return {};
}

Task<Result<void>> Editor::restore_file(fs::Fid fid) {
  Inode* const file = store_.find_inode(fid);
  if (file == nullptr || file->link_count == 0) co_return fs::fail_with_errno(ENOENT);
  if (!file->archive) co_return {};
  if (file->archive->is_restorable) {
    co_return co_await replace_layout(*file, file->archive->layout, file->archive->data);
  }
  co_await lock_inode(*file, lustre::inode_bit::layout);
  co_return {};
}

}  // namespace ulnet::memfs
