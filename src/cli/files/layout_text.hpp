// A layout in the format of `lfs getstripe`, and as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <ulnet/fs/layout.hpp>

#include "cli/files/lister.hpp"

namespace ulnet::cli {

namespace layout_field {
inline constexpr std::uint32_t stripe_count = 1U << 0U;
inline constexpr std::uint32_t stripe_size = 1U << 1U;
inline constexpr std::uint32_t extension_size = 1U << 2U;
inline constexpr std::uint32_t stripe_index = 1U << 3U;
inline constexpr std::uint32_t pattern = 1U << 4U;
inline constexpr std::uint32_t generation = 1U << 5U;
inline constexpr std::uint32_t pool = 1U << 6U;
inline constexpr std::uint32_t objects = 1U << 7U;
inline constexpr std::uint32_t mirror_count = 1U << 8U;
inline constexpr std::uint32_t mirror_id = 1U << 9U;
inline constexpr std::uint32_t component_count = 1U << 10U;
inline constexpr std::uint32_t component_id = 1U << 11U;
inline constexpr std::uint32_t component_flags = 1U << 12U;
inline constexpr std::uint32_t component_start = 1U << 13U;
inline constexpr std::uint32_t component_end = 1U << 14U;
/// All of the above.
inline constexpr std::uint32_t standard = (1U << 15U) - 1;
inline constexpr std::uint32_t fid = 1U << 15U;
/// What `--verbose` adds.
inline constexpr std::uint32_t details = 1U << 16U;
}  // namespace layout_field

struct LayoutStyle {
  /// From layout_field. A field that is alone has no label.
  std::uint32_t fields = 0;
  bool yaml = false;
  bool shows_path = false;
  /// These select components.
  std::optional<std::uint32_t> component_id;
  std::optional<std::uint32_t> mirror_id;
};

struct FileLayout {
  fs::Layout layout;
  fs::Fid fid;
  bool is_directory = false;
  std::uint32_t mdt_index = 0;
  bool is_operand = false;
};

/// Returns what `lfs` shows for a directory if neither it nor the root has a default layout.
fs::Layout make_unset_layout();

void write_layout(Lister& lister, std::string_view path, const FileLayout& file,
                  const LayoutStyle& style);
/// For a file or a directory.
void write_foreign_layout(Lister& lister, const fs::ForeignLayout& foreign,
                          std::optional<std::uint32_t> magic_if_verbose);
/// Without the brackets, as in YAML.
std::string format_bare_fid(const fs::Fid& fid);

void add_layout(JsonWriter& object, const fs::Layout& layout);
void add_foreign_layout(JsonWriter& object, const std::optional<fs::ForeignLayout>& foreign);

}  // namespace ulnet::cli
