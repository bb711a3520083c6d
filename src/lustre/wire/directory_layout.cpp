#include "lustre/wire/directory_layout.hpp"

#include <format>
#include <tuple>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/byte_stream.hpp"
#include "lustre/wire/name_hash.hpp"

namespace ulnet::lustre {
namespace {

/// LMV_HASH_FLAG_KNOWN, and the type.
constexpr std::uint32_t known_hash_bits = 0xbf000000 | fs::name_hash::type_mask;

/// `lmv_mds_md_v1`.
struct DirectoryHeader {
  fs::DirectoryLayout& layout;
  std::uint32_t stripe_count = 0;
  PoolName pool{};
  auto fields() {
    return std::tie(layout.magic, stripe_count, layout.mdt_index, layout.hash_type, layout.version,
                    layout.migrate_offset, layout.migrate_hash_type, padding<12>, pool);
  }
};
static_assert(packed_bytes<DirectoryHeader> == 56);

/// `lmv_user_md_v1`.
struct DefaultDirectoryRecord {
  fs::DefaultDirectoryLayout& layout;
  std::uint32_t magic = fs::directory_magic::inherited;
  PoolName pool{};
  auto fields() {
    return std::tie(magic, layout.stripe_count, layout.mdt_index, layout.hash_type, padding<4>,
                    layout.max_inherit, layout.max_inherit_round_robin, padding<10>, pool);
  }
};
static_assert(packed_bytes<DefaultDirectoryRecord> == 48);

/// The stripes over which one hash spreads names.
struct StripeRange {
  std::uint32_t hash_type = 0;
  std::uint32_t first_index = 0;
  std::uint32_t count = 0;
};

std::unexpected<Error> fail_directory_layout(std::string_view problem) {
  return fail(Errc::protocol, std::format("invalid directory layout: {}", problem));
}

/// Returns the old and the new range.
std::pair<StripeRange, StripeRange> get_stripe_ranges(const fs::DirectoryLayout& layout) {
  using namespace fs::name_hash;
  const auto count = static_cast<std::uint32_t>(layout.stripes.size());
  const StripeRange all{.hash_type = layout.hash_type, .count = count};
  const StripeRange prefix{.hash_type = layout.migrate_hash_type, .count = layout.migrate_offset};
  switch (layout.hash_type & (migrating | splitting | merging)) {
    case migrating | splitting:
      return {prefix, all};
    case migrating | merging:
      return {all, prefix};
    case migrating:
      return {{.hash_type = layout.migrate_hash_type,
               .first_index = layout.migrate_offset,
               .count = count - layout.migrate_offset},
              {.hash_type = layout.hash_type, .count = layout.migrate_offset}};
    default:
      return {all, all};
  }
}

Result<std::uint32_t> locate_in_range(const StripeRange& range, std::string_view name) {
  if (range.count == 1) return range.first_index;
  const std::uint32_t type = range.hash_type & fs::name_hash::type_mask;
  if (const auto index = hash_name(type, name, range.count)) return range.first_index + *index;
  return fs::fail_with_errno(EOPNOTSUPP, std::format("the directory hash type {} is not supported",
                                                     fs::format_name_hash(type)));
}

}  // namespace

Result<fs::DirectoryLayout> decode_directory_layout(ByteView bytes) {
  fs::DirectoryLayout layout;
  if (bytes.empty()) return layout;
  if (!unpack_front(bytes, layout.magic, std::endian::little) ||
      layout.magic == fs::directory_magic::none) {
    return fail_directory_layout("it has no magic");
  }
  if (layout.magic == fs::directory_magic::foreign) {
    return decode_foreign_layout(bytes).transform([&](fs::ForeignLayout&& foreign) {
      layout.foreign = std::move(foreign);
      return std::move(layout);
    });
  }
  if (layout.magic != fs::directory_magic::striped && layout.magic != fs::directory_magic::stripe) {
    return layout;
  }

  DirectoryHeader header{.layout = layout};
  if (!consume_record(bytes, header)) return fail_directory_layout("the header is truncated");
  layout.pool = get_pool_name(header.pool);
  if (layout.magic == fs::directory_magic::stripe) return layout;
  if (header.stripe_count == 0 || header.stripe_count > bytes.size() / packed_bytes<fs::Fid>) {
    return fail_directory_layout(
        std::format("{} stripes, and {} bytes of FIDs", header.stripe_count, bytes.size()));
  }
  layout.stripes.resize(header.stripe_count);
  for (fs::DirectoryStripe& stripe : layout.stripes) {
    std::ignore = consume_record(bytes, stripe.fid);
  }
  return layout;
}

Bytes encode_directory_layout(const fs::DirectoryLayout& layout) {
  Bytes bytes;
  if (layout.foreign) {
    append_foreign_layout(bytes, fs::directory_magic::foreign, *layout.foreign);
  } else if (layout.magic != fs::directory_magic::none) {
    append_record(bytes,
                  DirectoryHeader{.layout = detail::as_mutable(layout),
                                  .stripe_count = static_cast<std::uint32_t>(layout.stripes.size()),
                                  .pool = to_text<sizeof(PoolName)>(layout.pool)});
    for (const fs::DirectoryStripe& stripe : layout.stripes) append_record(bytes, stripe.fid);
  }
  return bytes;
}

Result<fs::DefaultDirectoryLayout> decode_default_directory_layout(ByteView bytes) {
  fs::DefaultDirectoryLayout layout;
  DefaultDirectoryRecord record{.layout = layout};
  if (!consume_record(bytes, record)) return fail_directory_layout("the default is truncated");
  if (record.magic != fs::directory_magic::inherited) {
    return fail_directory_layout(std::format("the default has the magic {:#010x}", record.magic));
  }
  layout.pool = get_pool_name(record.pool);
  return layout;
}

Result<void> check_readable(const fs::DirectoryLayout& layout) {
  if (layout.foreign) {
    return fs::fail_with_errno(EOPNOTSUPP, "a foreign directory is not supported");
  }
  if (layout.magic != fs::directory_magic::none && layout.magic != fs::directory_magic::striped &&
      layout.magic != fs::directory_magic::stripe) {
    return fs::fail_with_errno(
        EOPNOTSUPP,
        std::format("the directory layout magic {:#010x} is not supported", layout.magic));
  }
  if (const std::uint32_t unknown = layout.hash_type & ~known_hash_bits; unknown != 0) {
    return fs::fail_with_errno(
        EOPNOTSUPP, std::format("the directory hash flag {:#x} is not supported", unknown));
  }
  return {};
}

Result<NameLocation> locate_name(const fs::DirectoryLayout& layout, std::string_view name) {
  const auto [old_range, new_range] = get_stripe_ranges(layout);
  const auto is_in_bounds = [&](const StripeRange& range) {
    return range.count > 0 &&
           std::uint64_t{range.first_index} + range.count <= layout.stripes.size();
  };
  if (!is_in_bounds(old_range) || !is_in_bounds(new_range)) {
    return fail_directory_layout(std::format("{} stripes, and a migration offset of {}",
                                             layout.stripes.size(), layout.migrate_offset));
  }
  const Result<std::uint32_t> new_index = locate_in_range(new_range, name);
  if (!new_index) return fail(new_index.error());
  const Result<std::uint32_t> old_index = (layout.hash_type & fs::name_hash::migrating) != 0
                                              ? locate_in_range(old_range, name)
                                              : new_index;
  if (!old_index) return fail(old_index.error());
  return NameLocation{.old_stripe_index = *old_index, .new_stripe_index = *new_index};
}

}  // namespace ulnet::lustre
