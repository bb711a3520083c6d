#include "cli/files/effective_layout.hpp"

#include <algorithm>

namespace ulnet::cli {
namespace {

/// Ends the search if a server's `..` entries form a cycle.
constexpr int max_ancestor_count = 4096;

/// Returns what is left of `layout` in a directory that is `distance` levels below its owner.
std::optional<fs::DefaultDirectoryLayout> inherit_layout(fs::DefaultDirectoryLayout layout,
                                                         int distance) {
  if (distance > 0 && layout.max_inherit != inherit_unlimited) {
    const int level_count = layout.max_inherit - distance;
    if (layout.max_inherit == inherit_none || level_count <= 0) return std::nullopt;
    layout.max_inherit = static_cast<std::uint8_t>(level_count);
  }
  if (layout.max_inherit_round_robin != round_robin_unlimited) {
    layout.max_inherit_round_robin =
        static_cast<std::uint8_t>(std::max(layout.max_inherit_round_robin - distance, 0));
  }
  return layout;
}

}  // namespace

Task<Result<fs::Layout>> LayoutReader::read(fs::FileSystem& file_system, const fs::Context& context,
                                            fs::Location location, std::uint32_t type) {
  if (!S_ISREG(type) && !S_ISDIR(type)) co_return fs::Layout{};
  Result<fs::Layout> layout = co_await file_system.get_layout(context, std::move(location));
  if (layout && layout->magic == fs::layout_magic::none && S_ISDIR(type)) {
    co_return co_await read_root(file_system, context);
  }
  co_return layout;
}

Task<Result<fs::Layout>> LayoutReader::read_root(fs::FileSystem& file_system,
                                                 const fs::Context& context) {
  if (const auto known = root_layouts_.find(&file_system); known != root_layouts_.end()) {
    co_return known->second;
  }
  Result<fs::Layout> layout = co_await file_system.get_layout(context, file_system.get_root());
  if (layout) root_layouts_.emplace(&file_system, *layout);
  co_return layout;
}

Task<Result<std::optional<fs::DefaultDirectoryLayout>>> read_inherited_directory_layout(
    fs::FileSystem& file_system, const fs::Context& context, fs::Fid directory) {
  // The nearest layout hides those of the directories above it, except the root's.
  bool is_hidden = false;
  for (int distance = 0; distance < max_ancestor_count; ++distance) {
    const bool is_root = directory == file_system.get_root();
    const auto layout = co_await file_system.get_directory_layout(context, directory);
    if (!layout) co_return fail(layout.error());
    if (const auto& own = layout->default_layout; own && (is_root || !is_hidden)) {
      if (auto inherited = inherit_layout(*own, distance)) co_return inherited;
      is_hidden = true;
    }
    if (is_root) co_return std::nullopt;
    const auto parent = co_await file_system.lookup(context, fs::Location(directory, ".."));
    if (!parent) co_return fail(parent.error());
    directory = *parent;
  }
  co_return fs::fail_with_errno(ELOOP);
}

}  // namespace ulnet::cli
