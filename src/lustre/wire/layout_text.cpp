// The names that lfs has for patterns, flags and hash types.
#include <array>
#include <format>
#include <initializer_list>
#include <string_view>
#include <ulnet/fs/layout.hpp>

namespace ulnet::fs {
namespace {

struct FlagName {
  std::uint32_t bits;
  std::string_view name;
};

/// Appends the names of `flags` to the comma-separated list `text`.
std::string append_flag_names(std::string text, std::uint32_t flags,
                              std::initializer_list<FlagName> names) {
  const auto append = [&](std::string_view name) {
    if (!text.empty()) text += ',';
    text += name;
  };
  for (const auto& [bits, name] : names) {
    if ((flags & bits) != bits) continue;
    append(name);
    flags &= ~bits;
  }
  if (flags != 0) append(std::format("{:#x}", flags));
  return text;
}

}  // namespace

std::string format_pattern(std::uint32_t pattern_bits) {
  using namespace pattern;
  return append_flag_names({}, pattern_bits,
                           {{raid0, "raid0"},
                            {parity, "parity"},
                            {mdt, "mdt"},
                            {overstriped, "overstriped"},
                            {foreign, "foreign"},
                            {compressed, "compress"},
                            {hole, "hole"},
                            {released, "released"}});
}

std::string format_component_flags(std::uint32_t flags) {
  using namespace component_flag;
  if (flags == 0) return "0";
  return append_flag_names({}, flags,
                           {{instantiated, "init"},
                            {stale, "stale"},
                            {prefer_read | prefer_write, "prefer"},
                            {prefer_read, "prefrd"},
                            {prefer_write, "prefwr"},
                            {offline, "offline"},
                            {no_sync, "nosync"},
                            {extension, "extension"},
                            {parity, "parity"},
                            {compressed, "compress"},
                            {partial, "partial"},
                            {no_compression, "nocompr"}});
}

std::string format_layout_flags(std::uint16_t flags) {
  using namespace layout_flag;
  if (flags == 0) return "0";
  return append_flag_names({}, flags,
                           {{sync_pending, "sp"},
                            {write_pending, "wp"},
                            {read_only, "ro"},
                            {cached_read_only, "pccro"}});
}

std::string format_name_hash(std::uint32_t hash_type) {
  using namespace name_hash;
  static constexpr std::array type_names{"none", "all_char", "fnv_1a_64", "crush", "crush2"};
  const std::uint32_t type = hash_type & type_mask;
  // lfs calls each of the three layout changes `migrating`.
  return append_flag_names(type < type_names.size() ? type_names[type] : std::format("{:#x}", type),
                           hash_type & ~(type_mask | merging | splitting),
                           {{overstriped, "overstriped"},
                            {migrating, "migrating"},
                            {bad_type, "bad_type"},
                            {lost_layout, "lost_lmv"},
                            {fixed, "fixed"}});
}

}  // namespace ulnet::fs
