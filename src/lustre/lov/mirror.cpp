#include "lustre/lov/mirror.hpp"

#include <format>
#include <ulnet/fs/error.hpp>

#include "base/task_group.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::lustre::lov {
namespace {

/// Appends the share of each object of `component` in `range`, which is inside the component.
void append_stripes(const Component& component, ByteRange range, MappedRange& mapped) {
  const fs::LayoutComponent& layout = *component.layout;
  const std::size_t stripe_count = component.objects.size();
  const std::uint32_t first_index = locate_offset(layout, range.start).stripe_index;
  for (std::size_t step = 0; step < stripe_count; ++step) {
    const auto index = static_cast<std::uint32_t>((first_index + step) % stripe_count);
    const ByteRange share{.start = get_object_offset(layout, index, range.start),
                          .end = get_object_offset(layout, index, range.end)};
    if (share.is_empty()) return;
    mapped.stripes.push_back({&component, index, share});
  }
}

/// Merges the attributes of the object of `stripe` into those of its file.
Task<Result<void>> merge_attributes(StripeRange stripe, Lvb& file, std::stop_token stop) {
  const auto object = co_await stripe.get_object().get_attributes(stop);
  if (!object) co_return fail(object.error());
  const std::uint64_t size_bytes =
      get_file_size(*stripe.component->layout, stripe.stripe_index, object->size_bytes);
  if (size_bytes >= max_file_bytes) {
    co_return fs::fail_with_errno(
        EOVERFLOW, std::format("the size {} of stripe {} is beyond the largest file size",
                               object->size_bytes, stripe.stripe_index));
  }
  file.size_bytes = std::max(file.size_bytes, size_bytes);
  file.block_count += object->block_count;
  file.modification_time = std::max(file.modification_time, object->modification_time);
  file.access_time = std::max(file.access_time, object->access_time);
  file.change_time = std::max(file.change_time, object->change_time);
  co_return {};
}

/// Lowers `file_offset` to the first match in `stripe`, if it has one.
Task<Result<void>> seek_in_stripe(StripeRange stripe, fs::SeekTarget target,
                                  std::uint64_t& file_offset, std::stop_token stop) {
  const auto found = co_await stripe.get_object().seek(stripe.object_range.start, target, stop);
  if (!found) co_return fail(found.error());
  if (*found < stripe.object_range.end) {
    file_offset = std::min(file_offset,
                           get_file_offset(*stripe.component->layout, stripe.stripe_index, *found));
  }
  co_return {};
}

}  // namespace

ObjectBuffer StripeRange::select_buffer(std::uint64_t file_offset,
                                        std::span<std::byte> file_buffer) const {
  const fs::LayoutComponent& layout = *component->layout;
  ObjectBuffer buffer(object_range.start);
  for (ByteRange rest = object_range; !rest.is_empty(); rest.start = buffer.get_range().end) {
    const std::uint64_t start = get_file_offset(layout, stripe_index, rest.start);
    const std::uint64_t size_bytes =
        std::min(rest.get_size(), locate_offset(layout, start).contiguous_bytes);
    buffer.append(file_buffer.subspan(start - file_offset, size_bytes));
  }
  return buffer;
}

int Mirror::get_rank() const {
  if (!check_current({0, layout_end_})) return 0;
  const bool is_preferred = std::ranges::any_of(components_, [](const Component& component) {
    return (component.layout->flags & fs::component_flag::prefer_read) != 0;
  });
  return is_preferred ? 2 : 1;
}

bool Mirror::has_target_down() const {
  return std::ranges::any_of(components_, [](const Component& component) {
    return std::ranges::any_of(component.objects, &osc::Object::is_target_down);
  });
}

Result<void> Mirror::check_current(ByteRange range) const {
  for (const Component& component : components_) {
    const fs::LayoutComponent& layout = *component.layout;
    const bool is_current =
        layout.is_instantiated() ? !component.objects.empty() : !layout.is_stale();
    if (is_current && layout.start <= range.start) range.start = std::max(range.start, layout.end);
  }
  if (range.is_empty()) return {};
  return fs::fail_with_errno(
      EIO, std::format("the layout has no current component at offset {}", range.start));
}

Result<MappedRange> Mirror::map_range(ByteRange range) const {
  if (auto current = check_current(range); !current) return fail(std::move(current.error()));
  MappedRange mapped;
  for (const Component& component : components_) {
    const ByteRange overlap = range.intersect(component.get_range());
    if (overlap.is_empty()) continue;
    if (component.objects.empty()) {
      mapped.uninstantiated_ranges.push_back(overlap);
    } else {
      append_stripes(component, overlap, mapped);
    }
  }
  return mapped;
}

Task<Result<Lvb>> Mirror::get_attributes(std::stop_token stop) const {
  if (auto current = check_current({0, layout_end_}); !current) co_return fail(current.error());
  // Not map_range(): a component may be too short to use all of its objects, which still count.
  decltype(MappedRange::stripes) stripes;
  for (const Component& component : components_) {
    for (std::uint32_t index = 0; index < component.objects.size(); ++index) {
      stripes.push_back({&component, index, {}});
    }
  }
  Lvb attributes;
  const auto merged = co_await base::for_each_concurrently(
      stripes.size(), max_concurrent_stripes,
      [&](std::size_t index) { return merge_attributes(stripes[index], attributes, stop); });
  if (!merged) co_return fail(merged.error());
  co_return attributes;
}

Task<Result<std::uint64_t>> Mirror::clamp_to_size(std::uint64_t end, std::stop_token stop) const {
  // An object that holds the byte before `end` settles it.
  if (const auto mapped = map_range({end - 1, end}); mapped && !mapped->stripes.empty()) {
    const StripeRange& last = mapped->stripes.front();
    if (last.get_object().get_known_minimum_size() >= last.object_range.end) co_return end;
    if (components_.size() > 1 || last.component->objects.size() > 1) {
      const auto object = co_await last.get_object().get_attributes(stop);
      if (!object) co_return fail(object.error());
      if (object->size_bytes >= last.object_range.end) co_return end;
    }
  }
  const auto file = co_await get_attributes(stop);
  if (!file) co_return fail(file.error());
  co_return std::min(end, file->size_bytes);
}

Task<Result<std::uint64_t>> Mirror::seek(std::uint64_t offset, fs::SeekTarget target,
                                         std::stop_token stop) const {
  const auto file = co_await get_attributes(stop);
  if (!file) co_return fail(file.error());
  const std::uint64_t size_bytes = file->size_bytes;
  if (offset >= size_bytes) co_return max_file_bytes;

  for (const Component& component : components_) {
    const ByteRange range = component.get_range().intersect({offset, size_bytes});
    if (range.is_empty()) continue;
    if (component.objects.empty()) {
      if (target == fs::SeekTarget::hole) co_return range.start;
      continue;
    }
    MappedRange mapped;
    append_stripes(component, range, mapped);
    std::uint64_t found = range.end;
    const auto searched = co_await base::for_each_concurrently(
        mapped.stripes.size(), max_concurrent_stripes, [&](std::size_t index) {
          return seek_in_stripe(mapped.stripes[index], target, found, stop);
        });
    if (!searched) co_return fail(searched.error());
    if (found < range.end) co_return found;
  }
  co_return target == fs::SeekTarget::hole ? size_bytes : max_file_bytes;
}

}  // namespace ulnet::lustre::lov
