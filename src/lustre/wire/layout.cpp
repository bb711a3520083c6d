#include "lustre/wire/layout.hpp"

#include <algorithm>
#include <format>
#include <ulnet/fs/error.hpp>

namespace ulnet::lustre {
namespace {

constexpr std::uint32_t readable_component_flags =
    fs::component_flag::stale | fs::component_flag::prefer_read | fs::component_flag::prefer_write |
    fs::component_flag::instantiated | fs::component_flag::no_sync | fs::component_flag::extension |
    fs::component_flag::no_compression;
constexpr std::uint16_t readable_layout_flags =
    fs::layout_flag::mirror_state_mask | fs::layout_flag::cached_read_only;

std::unexpected<Error> fail_unsupported(std::string_view what, std::string_view value) {
  return fs::fail_with_errno(EOPNOTSUPP, std::format("{} {} is not supported", what, value));
}

/// Parity, or a copy in an HSM archive or a client's cache: other components hold the same data.
bool is_redundant(const fs::LayoutComponent& component) {
  return component.foreign || (component.flags & fs::component_flag::parity) != 0;
}

Result<void> check_component(const fs::LayoutComponent& component) {
  if (component.magic != fs::layout_magic::plain &&
      component.magic != fs::layout_magic::plain_with_pool) {
    return fail_unsupported("the component magic", std::format("{:#010x}", component.magic));
  }
  const std::uint32_t pattern = component.pattern & ~fs::pattern::released;
  if (pattern != fs::pattern::mdt && (pattern & ~fs::pattern::overstriped) != fs::pattern::raid0) {
    return fail_unsupported("the layout pattern", fs::format_pattern(component.pattern));
  }
  if (const std::uint32_t unknown = component.flags & ~readable_component_flags; unknown != 0) {
    return fail_unsupported("the component flag", fs::format_component_flags(unknown));
  }
  return {};
}

/// An object with a single stripe has the file's own offsets.
bool is_single_stripe(const fs::LayoutComponent& component) {
  return component.objects.size() <= 1;
}

std::uint64_t get_stripe_width(const fs::LayoutComponent& component) {
  return component.stripe_size * std::uint64_t{component.objects.size()};
}

}  // namespace

Result<void> check_readable(const fs::Layout& layout) {
  if (layout.components.empty()) {
    if (layout.magic == fs::layout_magic::none || layout.is_composite()) return {};
    return fail_unsupported("the layout magic", std::format("{:#010x}", layout.magic));
  }
  if (std::ranges::all_of(layout.components, is_redundant)) {
    return fail_unsupported("a layout that is only",
                            layout.components[0].foreign ? "foreign" : "parity");
  }
  if (const auto unknown = layout.flags & ~readable_layout_flags; unknown != 0) {
    return fail_unsupported("the layout flag", std::format("{:#x}", unknown));
  }
  const fs::LayoutComponent* previous = nullptr;
  for (const fs::LayoutComponent& component : layout.components) {
    if (is_redundant(component)) continue;
    if (auto checked = check_component(component); !checked) return checked;
    if (previous != nullptr && previous->get_mirror_id() == component.get_mirror_id() &&
        previous->end > component.start) {
      return fail(Errc::protocol, std::format("invalid layout: components {} and {} overlap",
                                              previous->id, component.id));
    }
    previous = &component;
  }
  return {};
}

bool has_current_data(const fs::LayoutComponent& component) {
  return component.is_instantiated() && !component.is_stale() && !component.is_released() &&
         !is_redundant(component) && (component.is_on_mdt() || !component.objects.empty());
}

StripeLocation locate_offset(const fs::LayoutComponent& component, std::uint64_t file_offset) {
  const std::uint64_t remaining_bytes = component.end - file_offset;
  if (is_single_stripe(component)) {
    return {.object_offset = file_offset, .contiguous_bytes = remaining_bytes};
  }
  const std::uint64_t unit_index = file_offset / component.stripe_size;
  const std::uint64_t unit_offset = file_offset % component.stripe_size;
  const std::size_t stripe_count = component.objects.size();
  return {.stripe_index = static_cast<std::uint32_t>(unit_index % stripe_count),
          .object_offset = (unit_index / stripe_count * component.stripe_size) + unit_offset,
          .contiguous_bytes = std::min(component.stripe_size - unit_offset, remaining_bytes)};
}

std::uint64_t get_file_offset(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                              std::uint64_t object_offset) {
  if (is_single_stripe(component)) return object_offset;
  const std::uint64_t row_index = object_offset / component.stripe_size;
  const std::uint64_t row_offset = (std::uint64_t{stripe_index} * component.stripe_size) +
                                   (object_offset % component.stripe_size);
  const std::uint64_t width = get_stripe_width(component);
  if (row_index > (fs::end_of_file - row_offset) / width) return fs::end_of_file;
  return (row_index * width) + row_offset;
}

std::uint64_t get_file_size(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                            std::uint64_t object_size) {
  if (object_size == 0) return 0;
  // The MDT's inode may also hold the size of the whole file.
  if (component.is_on_mdt()) return std::min(object_size, component.end);
  const std::uint64_t last_offset = get_file_offset(component, stripe_index, object_size - 1);
  return last_offset == fs::end_of_file ? last_offset : last_offset + 1;
}

std::uint64_t get_object_offset(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                                std::uint64_t file_offset) {
  if (is_single_stripe(component) || file_offset == fs::end_of_file) return file_offset;
  const std::uint64_t width = get_stripe_width(component);
  const std::uint64_t unit_start = std::uint64_t{stripe_index} * component.stripe_size;
  const std::uint64_t row_offset =
      std::clamp(file_offset % width, unit_start, unit_start + component.stripe_size);
  return (file_offset / width * component.stripe_size) + (row_offset - unit_start);
}

}  // namespace ulnet::lustre
