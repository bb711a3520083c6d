#include <format>
#include <tuple>

#include "lustre/wire/byte_stream.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::lustre {
namespace {

namespace layout_magic = fs::layout_magic;

enum class LayoutOwner : std::uint8_t { file, directory };

/// `lov_mds_md_v1`.
struct PlainHeader {
  fs::LayoutComponent& component;
  auto fields() {
    // `lmm_oi` has the object number first, unlike a FID.
    return std::tie(component.magic, component.pattern, component.file_fid.object_id,
                    component.file_fid.version, component.file_fid.sequence, component.stripe_size,
                    component.stripe_count, component.stripe_generation);
  }
};
static_assert(packed_bytes<PlainHeader> == 32);

/// `lov_comp_md_v1`.
struct CompositeHeader {
  std::uint32_t magic = 0;
  std::uint32_t size_bytes = 0;
  std::uint32_t generation = 0;
  std::uint16_t flags = 0;
  std::uint16_t entry_count = 0;
  std::uint16_t extra_mirror_count = 0;
  auto fields() {
    return std::tie(magic, size_bytes, generation, flags, entry_count, extra_mirror_count,
                    padding<14>);
  }
};
static_assert(packed_bytes<CompositeHeader> == 32);

/// `lov_comp_md_entry_v1`.
struct CompositeEntry {
  fs::LayoutComponent& component;
  auto fields() {
    return std::tie(component.id, component.flags, component.start, component.end,
                    component.encoded_offset, component.encoded_bytes, component.generation,
                    component.timestamp, padding<4>);
  }
};
static_assert(packed_bytes<CompositeEntry> == 48);

/// The bits above these link a parity mirror to its data mirror.
constexpr std::uint64_t timestamp_mask = (std::uint64_t{1} << 48U) - 1;

struct ForeignHeader {
  std::uint32_t magic = 0;
  std::uint32_t value_bytes = 0;
  std::uint32_t type = 0;
  std::uint32_t flags = 0;
  auto fields() { return std::tie(magic, value_bytes, type, flags); }
};

std::unexpected<Error> fail_layout(std::string_view problem) {
  return fail(Errc::protocol, std::format("invalid layout: {}", problem));
}

bool has_pool_field(std::uint32_t magic) {
  return magic == layout_magic::plain_with_pool || magic == layout_magic::specific;
}

bool is_plain(std::uint32_t magic) { return magic == layout_magic::plain || has_pool_field(magic); }

Result<void> decode_objects(ByteView slots, fs::LayoutComponent& component) {
  if (component.stripe_size == 0 || component.stripe_count == 0 ||
      slots.size() < component.stripe_count * packed_bytes<fs::StripeObject>) {
    return fail_layout(std::format("{} stripes of {} bytes, and {} bytes of objects",
                                   component.stripe_count, component.stripe_size, slots.size()));
  }
  component.objects.resize(component.stripe_count);
  for (fs::StripeObject& object : component.objects) std::ignore = consume_record(slots, object);
  return {};
}

/// Fills in the fields from `magic` on.
Result<void> decode_striping(ByteView bytes, LayoutOwner owner, fs::LayoutComponent& component) {
  if (!unpack_front(bytes, component.magic, std::endian::little)) {
    return fail_layout(std::format("a component has {} bytes", bytes.size()));
  }
  if (!is_plain(component.magic)) {
    component.pattern = fs::pattern::foreign;
    if (component.magic != layout_magic::foreign) return {};
    return decode_foreign_layout(bytes).transform(
        [&](fs::ForeignLayout&& foreign) { component.foreign = std::move(foreign); });
  }

  PlainHeader header{component};
  PoolName pool{};
  if (!consume_record(bytes, header) ||
      (has_pool_field(component.magic) && !consume_record(bytes, pool))) {
    return fail_layout("the header of a component is truncated");
  }
  component.pool = get_pool_name(pool);

  const bool is_on_osts = (component.pattern & fs::pattern::raid0) != 0 && !component.is_on_mdt();
  if (owner == LayoutOwner::file && component.is_instantiated() && is_on_osts &&
      !component.is_released()) {
    return decode_objects(bytes, component);
  }
  for (fs::StripeObject slot; consume_record(bytes, slot);) {
    component.requested_osts.push_back(slot.ost_index);
  }
  return {};
}

Result<void> decode_composite(ByteView bytes, LayoutOwner owner, fs::Layout& layout) {
  ByteView entries = bytes;
  CompositeHeader header;
  if (!consume_record(entries, header) || header.size_bytes > bytes.size() ||
      header.entry_count * packed_bytes<CompositeEntry> > entries.size()) {
    return fail_layout(std::format("{} entries and a size of {}, in {} bytes", header.entry_count,
                                   header.size_bytes, bytes.size()));
  }
  layout.generation = header.generation;
  layout.flags = header.flags;
  layout.mirror_count = header.extra_mirror_count + 1U;
  layout.encoded_bytes = header.size_bytes;
  layout.components.resize(header.entry_count);

  // Entries that shared their bytes could make the result far larger than the input.
  std::uint64_t total_bytes = 0;
  for (fs::LayoutComponent& component : layout.components) {
    CompositeEntry entry{component};
    std::ignore = consume_record(entries, entry);
    component.timestamp &= timestamp_mask;
    total_bytes += component.encoded_bytes;
    if (total_bytes > header.size_bytes || component.start > component.end ||
        component.encoded_offset > header.size_bytes - component.encoded_bytes) {
      return fail_layout(std::format("component {} covers [{}, {}), and has {} bytes at {}",
                                     component.id, component.start, component.end,
                                     component.encoded_bytes, component.encoded_offset));
    }
    const ByteView striping = bytes.subspan(component.encoded_offset, component.encoded_bytes);
    if (auto decoded = decode_striping(striping, owner, component); !decoded) return decoded;
  }
  return {};
}

Result<fs::Layout> decode_any_layout(ByteView bytes, LayoutOwner owner) {
  fs::Layout layout;
  if (bytes.empty()) return layout;
  if (!unpack_front(bytes, layout.magic, std::endian::little) ||
      layout.magic == layout_magic::none) {
    return fail_layout("it has no magic");
  }
  Result<void> decoded;
  if (layout.is_composite()) {
    decoded = decode_composite(bytes, owner, layout);
  } else if (is_plain(layout.magic) || layout.magic == layout_magic::foreign) {
    decoded = decode_striping(bytes, owner, layout.components.emplace_back());
    if (owner == LayoutOwner::file) layout.generation = layout.components[0].stripe_generation;
  }
  return decoded.transform([&] { return std::move(layout); });
}

void append_striping(Bytes& bytes, const fs::LayoutComponent& component) {
  if (component.foreign) {
    append_foreign_layout(bytes, layout_magic::foreign, *component.foreign);
    return;
  }
  append_record(bytes, PlainHeader{detail::as_mutable(component)});
  if (has_pool_field(component.magic)) {
    append_record(bytes, to_text<sizeof(PoolName)>(component.pool));
  }
  for (const fs::StripeObject& object : component.objects) append_record(bytes, object);
  for (const std::uint32_t ost_index : component.requested_osts) {
    append_record(bytes, fs::StripeObject{.ost_index = ost_index});
  }
}

Bytes encode_composite(const fs::Layout& layout) {
  std::size_t entry_offset = packed_bytes<CompositeHeader>;
  Bytes bytes(entry_offset + (layout.components.size() * packed_bytes<CompositeEntry>));
  for (fs::LayoutComponent component : layout.components) {
    component.encoded_offset = static_cast<std::uint32_t>(bytes.size());
    append_striping(bytes, component);
    component.encoded_bytes = static_cast<std::uint32_t>(bytes.size()) - component.encoded_offset;
    pack(&bytes[entry_offset], CompositeEntry{component});
    entry_offset += packed_bytes<CompositeEntry>;
  }
  pack(bytes.data(),
       CompositeHeader{.magic = layout.magic,
                       .size_bytes = static_cast<std::uint32_t>(bytes.size()),
                       .generation = layout.generation,
                       .flags = layout.flags,
                       .entry_count = static_cast<std::uint16_t>(layout.components.size()),
                       .extra_mirror_count = static_cast<std::uint16_t>(layout.mirror_count - 1)});
  return bytes;
}

}  // namespace

Result<fs::ForeignLayout> decode_foreign_layout(ByteView bytes) {
  ForeignHeader header;
  if (!consume_record(bytes, header) || header.value_bytes > bytes.size()) {
    return fail_layout(std::format("a foreign value of {} bytes is truncated", header.value_bytes));
  }
  return fs::ForeignLayout{.type = header.type,
                           .flags = header.flags,
                           .value = std::string(as_text(bytes.first(header.value_bytes)))};
}

void append_foreign_layout(Bytes& bytes, std::uint32_t magic, const fs::ForeignLayout& layout) {
  append_record(bytes, ForeignHeader{.magic = magic,
                                     .value_bytes = static_cast<std::uint32_t>(layout.value.size()),
                                     .type = layout.type,
                                     .flags = layout.flags});
  append_text(bytes, layout.value);
}

Result<fs::Layout> decode_layout(ByteView bytes) {
  return decode_any_layout(bytes, LayoutOwner::file);
}

Result<fs::Layout> decode_default_layout(ByteView bytes) {
  return decode_any_layout(bytes, LayoutOwner::directory);
}

Bytes encode_layout(const fs::Layout& layout) {
  if (layout.is_composite()) return encode_composite(layout);
  Bytes bytes;
  if (!layout.components.empty()) append_striping(bytes, layout.components.front());
  return bytes;
}

}  // namespace ulnet::lustre
