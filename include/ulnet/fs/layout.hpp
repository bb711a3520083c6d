// Where a file's bytes and a directory's names are stored. Magics, patterns and flags keep their
// wire values, so that a value that ulnet does not know can still be shown.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <ulnet/fs/fid.hpp>
#include <vector>

namespace ulnet::fs {

inline constexpr std::uint64_t end_of_file = std::numeric_limits<std::uint64_t>::max();
/// In place of the index of an OST or MDT: the server chooses.
inline constexpr std::uint32_t any_target = std::numeric_limits<std::uint32_t>::max();

/// `ost_id`: the name of an object on its target. It holds a FID or, if `second_word` is 0, an
/// object number in sequence 0.
struct ObjectId {
  std::uint64_t first_word = 0;
  std::uint64_t second_word = 0;

  auto fields() { return std::tie(first_word, second_word); }
  friend auto operator<=>(const ObjectId&, const ObjectId&) = default;
};

constexpr ObjectId to_object_id(const Fid& fid) {
  return {.first_word = fid.sequence,
          .second_word = (std::uint64_t{fid.version} << 32U) | fid.object_id};
}
/// The `objid` and `group` columns of `lfs getstripe`.
std::uint64_t get_object_number(const ObjectId& id);
std::uint64_t get_object_sequence(const ObjectId& id);
/// `l_fid`. Only the FID of an object in sequence 0 depends on `ost_index`.
Fid to_fid(const ObjectId& id, std::uint32_t ost_index);

constexpr std::size_t hash_value(const ObjectId& id) {
  return (id.first_word * 0x9e3779b97f4a7c15U) ^ id.second_word;
}

/// `lov_ost_data_v1`: the object that holds one stripe.
struct StripeObject {
  ObjectId id;
  std::uint32_t generation = 0;
  std::uint32_t ost_index = 0;

  auto fields() { return std::tie(id, generation, ost_index); }
  friend bool operator==(const StripeObject&, const StripeObject&) = default;
};

/// `lov_foreign_md` and `lmv_foreign_md`: a reference to something outside Lustre.
struct ForeignLayout {
  std::uint32_t type = 0;
  std::uint32_t flags = 0;
  /// Arbitrary bytes.
  std::string value;
  friend bool operator==(const ForeignLayout&, const ForeignLayout&) = default;
};

/// `LOV_MAGIC_*`.
namespace layout_magic {
inline constexpr std::uint32_t none = 0;
inline constexpr std::uint32_t plain = 0x0BD10BD0;
inline constexpr std::uint32_t plain_with_pool = 0x0BD30BD0;
/// In a directory's default layout: `plain_with_pool`, with a list of OSTs.
inline constexpr std::uint32_t specific = 0x0BD50BD0;
inline constexpr std::uint32_t composite = 0x0BD60BD0;
inline constexpr std::uint32_t foreign = 0x0BD70BD0;
inline constexpr std::uint32_t self_extending = 0x0BD80BD0;
}  // namespace layout_magic

/// `LOV_PATTERN_*`.
namespace pattern {
inline constexpr std::uint32_t raid0 = 0x1;
inline constexpr std::uint32_t parity = 0x4;
inline constexpr std::uint32_t mdt = 0x100;
inline constexpr std::uint32_t overstriped = 0x200;
inline constexpr std::uint32_t foreign = 0x400;
inline constexpr std::uint32_t compressed = 0x800;
/// LFSCK could not find some of the objects.
inline constexpr std::uint32_t hole = 0x40000000;
inline constexpr std::uint32_t released = 0x80000000;
}  // namespace pattern

/// `LCME_FL_*`.
namespace component_flag {
inline constexpr std::uint32_t stale = 0x1;
inline constexpr std::uint32_t prefer_read = 0x2;
inline constexpr std::uint32_t prefer_write = 0x4;
inline constexpr std::uint32_t offline = 0x8;
inline constexpr std::uint32_t instantiated = 0x10;
inline constexpr std::uint32_t no_sync = 0x20;
inline constexpr std::uint32_t extension = 0x40;
inline constexpr std::uint32_t parity = 0x80;
inline constexpr std::uint32_t compressed = 0x100;
inline constexpr std::uint32_t partial = 0x200;
inline constexpr std::uint32_t no_compression = 0x400;
}  // namespace component_flag

/// `LCM_FL_*`. The first three are the values of `flags & mirror_state_mask`.
namespace layout_flag {
inline constexpr std::uint16_t read_only = 0x1;
inline constexpr std::uint16_t write_pending = 0x2;
inline constexpr std::uint16_t sync_pending = 0x3;
inline constexpr std::uint16_t mirror_state_mask = 0x3;
inline constexpr std::uint16_t cached_read_only = 0x8;
}  // namespace layout_flag

/// `lov_comp_md_entry_v1` and its `lov_mds_md`: the striping of the bytes [start, end).
struct LayoutComponent {
  std::uint32_t id = 0;
  std::uint32_t flags = component_flag::instantiated;
  std::uint64_t start = 0;
  std::uint64_t end = end_of_file;
  /// `lcme_layout_gen`.
  std::uint32_t generation = 0;
  /// Seconds since the epoch at which component_flag::no_sync was set.
  std::uint64_t timestamp = 0;
  /// `lcme_offset` and `lcme_size`: the position in the encoded layout. Ignored when encoding.
  std::uint32_t encoded_offset = 0;
  std::uint32_t encoded_bytes = 0;

  std::uint32_t magic = layout_magic::plain;
  std::uint32_t pattern = pattern::raid0;
  /// `lmm_oi`, which `lfs getstripe` also prints as `lmm_seq` and `lmm_object_id`.
  Fid file_fid{};
  /// In an extension component, the extension size in KiB.
  std::uint32_t stripe_size = 0;
  /// Only a request if there are no objects, where 0xffff means every OST.
  std::uint16_t stripe_count = 0;
  /// `lmm_layout_gen`. If the component is not instantiated, the first OST, or 0xffff for any.
  std::uint16_t stripe_generation = 0;
  std::string pool{};
  /// `stripe_count` of them if the component is instantiated, on OSTs and not released; else none.
  std::vector<StripeObject> objects{};
  /// The OST indexes in the object slots of a component without objects; may hold `any_target`.
  std::vector<std::uint32_t> requested_osts{};
  std::optional<ForeignLayout> foreign{};

  [[nodiscard]] bool is_instantiated() const { return (flags & component_flag::instantiated) != 0; }
  [[nodiscard]] bool is_stale() const { return (flags & component_flag::stale) != 0; }
  [[nodiscard]] bool is_extension() const { return (flags & component_flag::extension) != 0; }
  [[nodiscard]] bool is_on_mdt() const { return (pattern & pattern::mdt) != 0; }
  [[nodiscard]] bool is_released() const { return (pattern & pattern::released) != 0; }
  /// 0 if the file has never had mirrors.
  [[nodiscard]] std::uint16_t get_mirror_id() const {
    return static_cast<std::uint16_t>((id >> 16U) & 0x7fffU);
  }
  friend bool operator==(const LayoutComponent&, const LayoutComponent&) = default;
};

struct Layout {
  /// A plain or foreign layout has one. A file without a layout has none, like one whose `magic` is
  /// unknown. Those of one mirror are adjacent and in ascending order.
  std::vector<LayoutComponent> components;
  std::uint32_t magic = layout_magic::none;
  std::uint32_t generation = 0;
  std::uint16_t flags = 0;
  /// `lcm_mirror_count` plus 1, as `lfs getstripe` prints it.
  std::uint32_t mirror_count = 1;
  /// `lcm_size`. Ignored when encoding.
  std::uint32_t encoded_bytes = 0;

  [[nodiscard]] bool is_composite() const {
    return magic == layout_magic::composite || magic == layout_magic::self_extending;
  }
  /// The data is only in an HSM archive.
  [[nodiscard]] bool is_released() const {
    const auto is_elsewhere = [](const auto& entry) {
      return entry.is_released() || entry.foreign;
    };
    return std::ranges::any_of(components, &LayoutComponent::is_released) &&
           std::ranges::all_of(components, is_elsewhere);
  }
  friend bool operator==(const Layout&, const Layout&) = default;
};

/// `lov_desc`, from the MGS: what applies where no directory's default layout sets a value.
struct DefaultStriping {
  /// 0xffff means every OST.
  std::uint16_t stripe_count = 1;
  std::uint32_t stripe_size = std::uint32_t{4} << 20U;
};

/// As `lfs getstripe` prints them, for example `raid0,overstriped`, `init,prefer` and `ro`. Unknown
/// bits are in hexadecimal.
std::string format_pattern(std::uint32_t pattern_bits);
std::string format_component_flags(std::uint32_t flags);
std::string format_layout_flags(std::uint16_t flags);

/// `LMV_MAGIC_*`.
namespace directory_magic {
inline constexpr std::uint32_t none = 0;
inline constexpr std::uint32_t striped = 0x0CD20CD0;
/// `LMV_USER_MAGIC`, of a DefaultDirectoryLayout.
inline constexpr std::uint32_t inherited = 0x0CD30CD0;
/// Of one stripe of a striped directory.
inline constexpr std::uint32_t stripe = 0x0CD40CD0;
inline constexpr std::uint32_t foreign = 0x0CD50CD0;
}  // namespace directory_magic

/// `LMV_HASH_TYPE_*` and `LMV_HASH_FLAG_*`.
namespace name_hash {
inline constexpr std::uint32_t all_chars = 1;
inline constexpr std::uint32_t fnv_1a_64 = 2;
inline constexpr std::uint32_t crush = 3;
inline constexpr std::uint32_t crush2 = 4;
inline constexpr std::uint32_t type_mask = 0xffff;

inline constexpr std::uint32_t overstriped = 0x1000000;
inline constexpr std::uint32_t fixed = 0x2000000;
inline constexpr std::uint32_t merging = 0x4000000;
inline constexpr std::uint32_t splitting = 0x8000000;
inline constexpr std::uint32_t lost_layout = 0x10000000;
inline constexpr std::uint32_t bad_type = 0x20000000;
inline constexpr std::uint32_t migrating = 0x80000000;
}  // namespace name_hash

/// As `lfs getdirstripe` prints it, for example `none` or `crush,migrating`.
std::string format_name_hash(std::uint32_t hash_type);

struct DirectoryStripe {
  /// Zero if the stripe is lost.
  Fid fid;
  /// Not part of the encoded layout: the client looks it up.
  std::uint32_t mdt_index = any_target;
  friend bool operator==(const DirectoryStripe&, const DirectoryStripe&) = default;
};

/// `lmv_user_md_v1`: the layout that a directory's new subdirectories get.
struct DefaultDirectoryLayout {
  /// -1 means every MDT.
  std::int32_t stripe_count = 0;
  std::uint32_t mdt_index = any_target;
  std::uint32_t hash_type = 0;
  /// In levels; 0 means unlimited, and 255 none.
  std::uint8_t max_inherit = 0;
  /// In levels; 0 means none, and 255 unlimited.
  std::uint8_t max_inherit_round_robin = 0;
  std::string pool{};
  friend bool operator==(const DefaultDirectoryLayout&, const DefaultDirectoryLayout&) = default;
};

/// `lmv_mds_md_v1`.
struct DirectoryLayout {
  std::uint32_t magic = directory_magic::none;
  /// `lmv_master_mdt_index`; for a directory that is not striped, its MDT.
  std::uint32_t mdt_index = 0;
  std::uint32_t hash_type = 0;
  std::uint32_t version = 0;
  /// While name_hash::migrating is set, these describe the second layout.
  std::uint32_t migrate_offset = 0;
  std::uint32_t migrate_hash_type = 0;
  std::string pool{};
  /// Empty unless `magic` is directory_magic::striped.
  std::vector<DirectoryStripe> stripes{};
  std::optional<ForeignLayout> foreign{};
  /// Encoded separately, as `trusted.dmv`.
  std::optional<DefaultDirectoryLayout> default_layout{};

  [[nodiscard]] bool is_striped() const { return !stripes.empty(); }
  friend bool operator==(const DirectoryLayout&, const DirectoryLayout&) = default;
};

}  // namespace ulnet::fs
