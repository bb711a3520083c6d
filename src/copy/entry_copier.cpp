#include "copy/entry_copier.hpp"

#include <algorithm>
#include <array>
#include <format>

namespace ulnet::copy {
namespace {

/// These describe where Lustre stores an inode, and are wrong for any copy of it.
bool is_internal_xattr(std::string_view name) {
  constexpr auto internal_names = std::to_array<std::string_view>(
      {"security.c", "trusted.dataver", "trusted.dmv", "trusted.dummy", "trusted.fid",
       "trusted.hsm", "trusted.inodefl", "trusted.pin", "trusted.link", "trusted.lma",
       "trusted.lmv", "trusted.lov", "trusted.projid", "trusted.som", "trusted.version"});
  return name.starts_with("lustre.") || name.starts_with("trusted.lfsck_") ||
         name.starts_with("encryption.") || std::ranges::contains(internal_names, name);
}

}  // namespace

Task<> EntryCopier::copy_leaf(const Item& item, bool may_exist) {
  Leaf leaf{.item = item, .path = item.get_destination_path()};
  if (may_exist && !co_await check_existing(leaf)) co_return;
  if (!co_await open_source(leaf)) co_return;
  if (!co_await create_or_link(leaf)) co_return;
  ++environment_.progress.file_count;
  co_await reporter_.report_copy(item);
}

Task<bool> EntryCopier::check_existing(Leaf& leaf) {
  const Item& item = leaf.item;
  const bool is_regular = S_ISREG(item.type);
  Request stat = Stat{.path = leaf.path, .follows = is_regular};
  leaf.existing = co_await reporter_.execute(item, std::move(stat));
  const std::uint32_t mode = leaf.existing.mode;
  if (leaf.existing.has_failed()) co_return false;
  if (mode == 0) co_return true;
  if (environment_.options.policy.keeps_existing) co_return false;
  if (environment_.options.skips_up_to_date && co_await is_up_to_date(leaf)) co_return false;

  std::string_view refusal;
  if (S_ISDIR(mode)) {
    refusal = "cannot overwrite directory {} with non-directory";
  } else if (is_regular && S_ISLNK(mode) && leaf.path.empty()) {
    refusal = "not writing through dangling symlink {}";
  } else if (is_regular && !S_ISLNK(mode) && !S_ISREG(mode) && !leaf.path.empty()) {
    // A server could have had this device created, under a duplicate name.
    refusal = "not writing through special file {}";
  } else {
    co_return true;
  }
  const std::string name = reporter_.quote_destination(item);
  co_await reporter_.report_error(std::vformat(refusal, std::make_format_args(name)));
  co_return false;
}

// After an error it returns true, so that the file is skipped.
Task<bool> EntryCopier::is_up_to_date(const Leaf& leaf) {
  const auto attributes = co_await stat_source(leaf.item, true);
  if (!attributes) co_return true;
  if (leaf.existing.modification_time < attributes->modification_time) co_return false;
  const std::shared_ptr<LinkGroup> group = join_link_group(leaf.item, *attributes);
  if (group && leaf.existing.modification_time == attributes->modification_time &&
      (leaf.existing.mode & S_IFMT) == leaf.item.type) {
    co_await adopt_earlier_copy(leaf, *group);
  }
  co_return true;
}

// A copy that was interrupted may have created only some of the inode's names.
Task<> EntryCopier::adopt_earlier_copy(const Leaf& leaf, LinkGroup& group) {
  const base::Mutex::Guard guard = co_await group.mutex.lock();
  if (!group.path) {
    group.path = leaf.path;
  } else if (group.is_new_copy) {
    co_await link(leaf, *group.path);
  }
}

Task<bool> EntryCopier::link(const Leaf& leaf, std::string existing_path) {
  Request request = MakeHardLink{.path = leaf.path, .existing_path = std::move(existing_path)};
  co_return !(co_await reporter_.execute(leaf.item, std::move(request))).has_failed();
}

Task<bool> EntryCopier::open_source(Leaf& leaf) {
  const Item& item = leaf.item;
  const fs::Context& context = environment_.context;
  // Without -r, cp reads a device or a FIFO. Here that fails, because only a kernel can.
  if (S_ISLNK(item.type) || (!S_ISREG(item.type) && environment_.options.is_recursive)) {
    const auto attributes =
        co_await stat_source(item, environment_.options.policy.preserves_attributes);
    if (attributes) leaf.attributes = *attributes;
    co_return attributes.has_value();
  }
  auto file = co_await item.file_system->open(context, item.location, {.direct = true});
  if (!file) {
    co_await reporter_.report_source_error(item, "cannot open", file.error(), " for reading");
    co_return false;
  }
  const auto attributes =
      co_await leaf.file.emplace(std::move(*file)).stat(fs::AttributeMask::all, context.stop);
  if (!attributes) {
    co_await reporter_.report_source_error(item, "cannot fstat", attributes.error());
    co_return false;
  }
  leaf.attributes = *attributes;
  co_return true;
}

std::shared_ptr<EntryCopier::LinkGroup> EntryCopier::join_link_group(
    const Item& item, const fs::Attributes& attributes) {
  if (!environment_.options.policy.preserves_all || attributes.link_count <= 1) return nullptr;
  const auto entry = link_groups_.try_emplace({item.file_system, attributes.fid}).first;
  if (!entry->second) entry->second = std::make_shared<LinkGroup>();
  std::shared_ptr<LinkGroup> group = entry->second;
  if (++group->seen_count >= attributes.link_count) link_groups_.erase(entry);
  return group;
}

Task<bool> EntryCopier::create_or_link(Leaf& leaf) {
  if (leaf.attributes.link_count > 1 &&
      link_groups_.size() >= environment_.options.max_link_group_count &&
      !link_groups_.contains({leaf.item.file_system, leaf.attributes.fid})) {
    const Error error = fs::fail_with_errno(ENOMEM, "too many hard links to remember").error();
    co_await reporter_.report_source_error(leaf.item, "cannot copy", error);
    co_return false;
  }
  const std::shared_ptr<LinkGroup> group = join_link_group(leaf.item, leaf.attributes);
  if (!group) co_return co_await create(leaf);
  const base::Mutex::Guard guard = co_await group->mutex.lock(environment_.context.stop);
  if (!guard) co_return false;
  if (group->path) co_return co_await link(leaf, *group->path);
  if (!co_await create(leaf)) co_return false;
  group->path = leaf.path;
  group->is_new_copy = true;
  co_return true;
}

Task<bool> EntryCopier::create(Leaf& leaf) {
  const Item& item = leaf.item;
  std::optional<Metadata> metadata = co_await read_metadata(item, leaf.attributes);
  if (!metadata) co_return false;
  if (leaf.file) {
    CreateFile request{
        .path = leaf.path, .metadata = std::move(*metadata), .exists = leaf.existing.mode != 0};
    co_return co_await data_copier_.copy(item, *leaf.file, leaf.attributes, std::move(request));
  }
  if ((leaf.attributes.mode & S_IFMT) != item.type) {
    co_await reporter_.report_error(std::format(
        "skipping file {}, as it was replaced while being copied", reporter_.quote_source(item)));
    co_return false;
  }
  MakeSpecialFile request{.path = leaf.path, .metadata = std::move(*metadata)};
  if (S_ISLNK(item.type)) {
    auto target = co_await item.file_system->read_link(environment_.context, leaf.attributes.fid);
    if (!target) {
      co_await reporter_.report_source_error(item, "cannot read symbolic link", target.error());
      co_return false;
    }
    request.link_target = std::move(*target);
  }
  co_return !(co_await reporter_.execute(item, std::move(request))).has_failed();
}

Task<std::optional<PreparedDirectory>> EntryCopier::prepare_directory(const Item& item,
                                                                      bool may_exist) {
  const std::string path = item.get_destination_path();
  if (may_exist) {
    Request stat = Stat{.path = path};
    const Response existing = co_await reporter_.execute(item, std::move(stat));
    if (existing.has_failed()) co_return std::nullopt;
    if (existing.mode != 0 && !S_ISDIR(existing.mode)) {
      co_await reporter_.report_error(
          std::format("cannot overwrite non-directory {} with directory {}",
                      reporter_.quote_destination(item), reporter_.quote_source(item)));
      co_return std::nullopt;
    }
  }
  const bool preserves_attributes = environment_.options.policy.preserves_attributes;
  const auto attributes = co_await stat_source(item, preserves_attributes);
  if (!attributes) co_return std::nullopt;
  std::optional<Metadata> metadata = co_await read_metadata(item, *attributes);
  if (!metadata) co_return std::nullopt;

  Request request = MakeDirectory{.path = path, .mode = attributes->mode};
  const Response response = co_await reporter_.execute(item, std::move(request));
  if (response.has_failed()) co_return std::nullopt;
  if (response.is_new) co_await reporter_.report_copy(item);
  PreparedDirectory directory{.is_new = response.is_new};
  if (preserves_attributes) {
    directory.final_metadata = std::move(metadata);
  } else if (response.is_new && (response.mode & S_IRWXU) != S_IRWXU) {
    directory.final_metadata = Metadata{.mode = response.mode};
  }
  co_return directory;
}

Task<> EntryCopier::finish_directory(const Item& item, PreparedDirectory directory) {
  if (!directory.final_metadata) co_return;
  Request request = FinishDirectory{.path = item.get_destination_path(),
                                    .metadata = std::move(*directory.final_metadata)};
  co_await reporter_.execute(item, std::move(request));
}

Task<std::optional<fs::Attributes>> EntryCopier::stat_source(const Item& item, bool needs_times) {
  const auto mask = needs_times ? fs::AttributeMask::all : fs::AttributeMask::basic;
  const auto attributes =
      co_await item.file_system->stat(environment_.context, item.location, mask);
  if (attributes) co_return *attributes;
  co_await reporter_.report_source_error(item, "cannot stat", attributes.error());
  co_return std::nullopt;
}

Task<std::optional<Metadata>> EntryCopier::read_metadata(const Item& item,
                                                         const fs::Attributes& attributes) {
  const Policy& policy = environment_.options.policy;
  Metadata metadata{.mode = attributes.mode,
                    .uid = attributes.uid,
                    .gid = attributes.gid,
                    .device = attributes.device,
                    .access_time = attributes.access_time,
                    .modification_time = attributes.modification_time};
  const bool may_have_acl = attributes.has_acl || attributes.is_directory();
  if (!policy.preserves_all && !(policy.preserves_attributes && may_have_acl)) co_return metadata;

  auto xattrs = co_await item.file_system->get_xattrs(environment_.context, attributes.fid);
  if (!xattrs && fs::get_errno(xattrs.error()) == EOPNOTSUPP && !attributes.has_acl) {
    co_return metadata;
  }
  if (!xattrs) {
    co_await reporter_.report_source_error(item, "listing attributes of", xattrs.error());
    co_return std::nullopt;
  }
  std::erase_if(*xattrs, [&](const fs::Xattr& xattr) {
    if (xattr.name == access_acl_name || xattr.name == default_acl_name) return false;
    return !policy.preserves_all || is_internal_xattr(xattr.name);
  });
  metadata.xattrs = std::move(*xattrs);
  co_return metadata;
}

}  // namespace ulnet::copy
