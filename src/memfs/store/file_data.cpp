#include "memfs/store/file_data.hpp"

#include <algorithm>
#include <format>
#include <set>
#include <ulnet/fs/error.hpp>
#include <utility>

#include "base/check.hpp"
#include "lustre/options/layout_options.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::memfs {
namespace {

using fs::LayoutComponent;

constexpr std::uint32_t default_stripe_bytes = 1U << 20U;

bool overlaps(const LayoutComponent& component, std::uint64_t start, std::uint64_t end) {
  return std::max(component.start, start) < std::min(component.end, end);
}

StripeAddress get_stripe(const LayoutComponent& component, std::uint32_t stripe_index) {
  if (component.is_on_mdt()) {
    return {&component, 0, get_mdt(component.file_fid), fs::to_object_id(component.file_fid)};
  }
  const fs::StripeObject& object = component.objects[stripe_index];
  return {&component, stripe_index, {TargetKind::ost, object.ost_index}, object.id};
}

const Object& get_object(Store& store, const StripeAddress& stripe) {
  return *store.get_volume(stripe.target).find(lustre::to_resource(stripe.object));
}

/// Returns the ID of a mirror that has no stale component: the preferred one, or else the first.
std::optional<std::uint16_t> find_primary_mirror(const fs::Layout& layout) {
  std::optional<std::uint16_t> primary;
  for (const LayoutComponent& candidate : layout.components) {
    const auto is_stale_sibling = [&](const LayoutComponent& component) {
      return component.get_mirror_id() == candidate.get_mirror_id() && component.is_stale();
    };
    if (std::ranges::any_of(layout.components, is_stale_sibling)) continue;
    if ((candidate.flags & fs::component_flag::prefer_write) != 0) return candidate.get_mirror_id();
    if (!primary) primary = candidate.get_mirror_id();
  }
  return primary;
}

Result<void> check_osts(const Store& store, const LayoutComponent& component) {
  if (component.is_on_mdt() || component.is_extension() || component.foreign) return {};
  std::vector<std::uint32_t> named = component.requested_osts;
  if (component.stripe_generation != lustre::any_ost) named.push_back(component.stripe_generation);
  for (const std::uint32_t index : named) {
    if (std::ranges::binary_search(store.get_ost_indexes(), index)) continue;
    return fs::fail_with_errno(EINVAL, std::format("there is no active OST with index {}", index));
  }
  if (!store.get_ost_indexes().empty()) return {};
  return fs::fail_with_errno(ENOSPC, "there is no active OST");
}

std::vector<std::uint32_t> choose_osts(Store& store, const LayoutComponent& component) {
  if (!component.requested_osts.empty()) return component.requested_osts;
  const std::vector<std::uint32_t>& osts = store.get_ost_indexes();
  std::size_t count = std::max<std::size_t>(component.stripe_count, 1);
  if (count == lustre::every_ost || (component.pattern & fs::pattern::overstriped) == 0) {
    count = std::min(count, osts.size());
  }
  const std::size_t first =
      component.stripe_generation == lustre::any_ost
          ? store.choose_first_ost(count)
          : static_cast<std::size_t>(std::ranges::find(osts, component.stripe_generation) -
                                     osts.begin());
  std::vector<std::uint32_t> chosen(count);
  for (std::size_t index = 0; index < count; ++index) {
    chosen[index] = osts[(first + index) % osts.size()];
  }
  return chosen;
}

void instantiate(Store& store, LayoutComponent& component) {
  if (component.is_instantiated()) return;
  component.flags |= fs::component_flag::instantiated;
  if (component.is_on_mdt()) {
    const StripeAddress stripe = get_stripe(component, 0);
    store.get_volume(stripe.target).create(stripe.object);
    return;
  }
  const std::vector<std::uint32_t> osts = choose_osts(store, component);
  for (const std::uint32_t index : osts) {
    component.objects.push_back({.id = store.create_object(index), .ost_index = index});
  }
  const bool has_repeats =
      osts.size() > 1 && std::set(osts.begin(), osts.end()).size() < osts.size();
  component.pattern = fs::pattern::raid0 | (has_repeats ? fs::pattern::overstriped : 0);
  component.stripe_count = static_cast<std::uint16_t>(osts.size());
  component.stripe_generation = 0;
  component.requested_osts.clear();
}

/// Moves the start of each extension component that the range reaches past the range's end.
void extend_components(fs::Layout& layout, std::uint64_t start, std::uint64_t end) {
  for (std::size_t index = 1; index < layout.components.size(); ++index) {
    LayoutComponent& extension = layout.components[index];
    if (!extension.is_extension() || extension.is_stale() || !overlaps(extension, start, end)) {
      continue;
    }
    const std::uint64_t step_bytes = std::uint64_t{extension.stripe_size} << 10U;
    const std::uint64_t step_count = (end - extension.start + step_bytes - 1) / step_bytes;
    extension.start = std::min(extension.start + (step_count * step_bytes), extension.end);
    layout.components[index - 1].end = extension.start;
  }
  std::erase_if(layout.components, [](const LayoutComponent& component) {
    return component.is_extension() && component.start == component.end;
  });
}

LayoutSummary summarize(const fs::Layout& layout) {
  LayoutSummary summary{.is_mirrored = layout.mirror_count > 1};
  for (const LayoutComponent& component : layout.components) {
    if (component.is_on_mdt()) summary.dom_end = component.stripe_size;
    if ((component.pattern & fs::pattern::overstriped) != 0) summary.is_overstriped = true;
  }
  summary.has_exact_size =
      layout.is_released() ||
      (layout.flags & fs::layout_flag::mirror_state_mask) == fs::layout_flag::read_only;
  return summary;
}

}  // namespace

std::vector<StripeAddress> list_stripes(const fs::Layout& layout) {
  std::vector<StripeAddress> stripes;
  for (const LayoutComponent& component : layout.components) {
    const bool has_mdt_object = component.is_on_mdt() && component.is_instantiated();
    const std::size_t count = has_mdt_object ? 1 : component.objects.size();
    for (std::uint32_t index = 0; index < count; ++index) {
      stripes.push_back(get_stripe(component, index));
    }
  }
  return stripes;
}

fs::Layout get_layout(const Inode& inode) {
  auto layout = inode.directory ? lustre::decode_default_layout(inode.layout)
                                : lustre::decode_layout(inode.layout);
  base::check(layout.has_value(), "a stored layout is valid");
  for (LayoutComponent& component : layout->components) {
    std::erase(component.requested_osts, fs::any_target);
  }
  return std::move(*layout);
}

void set_layout(Store& store, Inode& file, fs::Layout& layout) {
  if (!file.layout.empty()) layout.generation = get_layout(file).generation + 1;
  if (!layout.is_composite()) {
    layout.components.front().stripe_generation = static_cast<std::uint16_t>(layout.generation);
  }
  file.layout = lustre::encode_layout(layout);
  file.layout_summary = summarize(layout);
  store.max_layout_bytes =
      std::max(store.max_layout_bytes, static_cast<std::uint32_t>(file.layout.size()));
}

Result<fs::Layout> create_layout(Store& store, const fs::Fid& fid, fs::Layout request) {
  if (request.components.empty()) {
    request = {.components = {{.flags = 0, .stripe_generation = lustre::any_ost}},
               .magic = fs::layout_magic::plain};
  }
  if (request.magic == fs::layout_magic::foreign) return request;
  for (const LayoutComponent& component : request.components) {
    if (const auto checked = check_osts(store, component); !checked) return fail(checked.error());
  }
  if (!find_primary_mirror(request)) {
    return fs::fail_with_errno(EINVAL, "every mirror has a stale component");
  }
  if (std::ranges::count_if(request.components, &LayoutComponent::is_on_mdt) > 1) {
    return fs::fail_with_errno(EINVAL, "only one mirror may have a component on the MDT");
  }

  for (LayoutComponent& component : request.components) {
    component.flags &= ~fs::component_flag::instantiated;
    component.file_fid = fid;
    if (component.stripe_size == 0) component.stripe_size = default_stripe_bytes;
    // A kernel client asserts if a component on OSTs has a stripe count of 0.
    if (component.stripe_count == 0 && !component.is_on_mdt()) component.stripe_count = 1;
    if (component.start == 0) instantiate(store, component);
  }
  if (request.is_composite()) {
    request.generation = static_cast<std::uint32_t>(request.components.size());
  }
  if (request.mirror_count > 1) {
    request.flags = std::ranges::any_of(request.components, &LayoutComponent::is_stale)
                        ? fs::layout_flag::write_pending
                        : fs::layout_flag::read_only;
  }
  return request;
}

fs::Layout remove_objects(fs::Layout layout) {
  for (LayoutComponent& component : layout.components) {
    if (!component.objects.empty()) component.stripe_generation = lustre::any_ost;
    component.flags &= ~(fs::component_flag::instantiated | fs::component_flag::stale);
    component.objects.clear();
  }
  return layout;
}

void destroy_objects(Store& store, const fs::Layout& layout) {
  for (const StripeAddress& stripe : list_stripes(layout)) {
    store.get_volume(stripe.target).destroy(stripe.object);
  }
}

Result<void> instantiate_range(Store& store, fs::Layout& layout, std::uint64_t start,
                               std::uint64_t end) {
  if (start >= end) return {};
  if (layout.magic == fs::layout_magic::foreign || layout.is_released()) {
    return fs::fail_with_errno(ENODATA, "a foreign or released file has no objects");
  }
  for (const LayoutComponent& component : layout.components) {
    const bool is_last = &component == &layout.components.back() || (&component + 1)->start == 0;
    if (!is_last || component.end >= end) continue;
    return fs::fail_with_errno(
        EFBIG, std::format("offset {} is beyond the layout, which ends at {}", end, component.end));
  }
  extend_components(layout, start, end);
  for (LayoutComponent& component : layout.components) {
    if (!component.is_stale() && overlaps(component, start, end)) instantiate(store, component);
  }
  return {};
}

void mark_stale_mirrors(fs::Layout& layout, std::uint64_t start, std::uint64_t end) {
  if (layout.mirror_count < 2) return;
  const std::optional<std::uint16_t> primary = find_primary_mirror(layout);
  layout.flags = fs::layout_flag::write_pending;
  for (LayoutComponent& component : layout.components) {
    if (component.get_mirror_id() != primary && overlaps(component, start, end)) {
      component.flags |= fs::component_flag::stale;
    }
  }
}

void write_data(Store& store, const fs::Layout& layout, std::uint64_t offset, const Slice& data) {
  const std::int64_t now = get_current_time();
  for (const LayoutComponent& component : layout.components) {
    if (!lustre::has_current_data(component)) continue;
    const std::uint64_t end = std::min(component.end, offset + data.bytes.size());
    for (std::uint64_t position = std::max(component.start, offset); position < end;) {
      const lustre::StripeLocation location = lustre::locate_offset(component, position);
      const std::uint64_t size_bytes = std::min(location.contiguous_bytes, end - position);
      const StripeAddress stripe = get_stripe(component, location.stripe_index);
      store.get_volume(stripe.target).update(stripe.object, [&](Object& object) {
        object.data.write(location.object_offset, data.get_subslice(position - offset, size_bytes));
        object.times.mark_modified(now);
      });
      position += size_bytes;
    }
  }
}

void truncate_data(Store& store, const fs::Layout& layout, std::uint64_t size_bytes) {
  const std::int64_t now = get_current_time();
  for (const StripeAddress& stripe : list_stripes(layout)) {
    const LayoutComponent& component = *stripe.component;
    if (component.is_stale() || component.end < size_bytes) continue;
    store.get_volume(stripe.target).update(stripe.object, [&](Object& object) {
      object.data.truncate(lustre::get_object_offset(component, stripe.stripe_index, size_bytes));
      object.times.mark_modified(now);
    });
  }
}

Result<void> replace_data(Store& store, fs::Layout& layout, const SparseData& data) {
  truncate_data(store, layout, 0);
  for (const auto& [offset, slice] : data.get_extents()) {
    auto instantiated = instantiate_range(store, layout, offset, offset + slice.bytes.size());
    if (!instantiated) return instantiated;
    write_data(store, layout, offset, slice);
  }
  const std::uint64_t size_bytes = data.get_size();
  if (size_bytes == 0) return {};
  return instantiate_range(store, layout, size_bytes - 1, size_bytes).transform([&] {
    truncate_data(store, layout, size_bytes);
  });
}

SparseData collect_data(Store& store, const fs::Layout& layout) {
  const std::optional<std::uint16_t> primary = find_primary_mirror(layout);
  SparseData collected;
  for (const StripeAddress& stripe : list_stripes(layout)) {
    const LayoutComponent& component = *stripe.component;
    if (component.get_mirror_id() != primary) continue;
    const SparseData& data = get_object(store, stripe).data;
    for (const auto& [start, slice] : data.get_extents()) {
      for (std::size_t done_bytes = 0; done_bytes < slice.bytes.size();) {
        const std::uint64_t offset =
            lustre::get_file_offset(component, stripe.stripe_index, start + done_bytes);
        const std::size_t size_bytes =
            std::min(slice.bytes.size() - done_bytes,
                     lustre::locate_offset(component, offset).contiguous_bytes);
        collected.write(offset, slice.get_subslice(done_bytes, size_bytes));
        done_bytes += size_bytes;
      }
    }
    collected.truncate(
        std::max(collected.get_size(),
                 lustre::get_file_size(component, stripe.stripe_index, data.get_size())));
  }
  return collected;
}

void update_size(Store& store, Inode& file, const fs::Layout& layout) {
  file.size_bytes = file.block_count = 0;
  for (const StripeAddress& stripe : list_stripes(layout)) {
    if (stripe.component->is_stale()) continue;
    const SparseData& data = get_object(store, stripe).data;
    file.size_bytes =
        std::max(file.size_bytes,
                 lustre::get_file_size(*stripe.component, stripe.stripe_index, data.get_size()));
    file.block_count += data.get_block_count();
  }
}

Times merge_times(Store& store, const Inode& file) {
  Times times = file.times;
  const fs::Layout layout = get_layout(file);
  for (const StripeAddress& stripe : list_stripes(layout)) {
    if (!stripe.component->is_stale()) times.merge(get_object(store, stripe).times);
  }
  return times;
}

}  // namespace ulnet::memfs
