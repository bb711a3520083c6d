// One copy of a file's bytes: which object holds each byte, and what the objects' sizes imply.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <ulnet/fs/layout.hpp>

#include "lustre/osc/object.hpp"

namespace ulnet::lustre::lov {

struct Component {
  const fs::LayoutComponent* layout = nullptr;
  /// By stripe index. Empty if the component has no current data.
  boost::container::small_vector<std::shared_ptr<osc::Object>, 1> objects{};

  [[nodiscard]] ByteRange get_range() const { return {layout->start, layout->end}; }
};

/// The share of one object in a range of the file.
struct StripeRange {
  const Component* component = nullptr;
  std::uint32_t stripe_index = 0;
  ByteRange object_range;

  [[nodiscard]] osc::Object& get_object() const { return *component->objects[stripe_index]; }
  /// Returns the parts of `file_buffer`, which starts at `file_offset`, that the object fills.
  [[nodiscard]] ObjectBuffer select_buffer(std::uint64_t file_offset,
                                           std::span<std::byte> file_buffer) const;
};

struct MappedRange {
  boost::container::small_vector<StripeRange, 2> stripes;
  /// The ranges of the file that no object holds yet. They read as zeros.
  boost::container::small_vector<ByteRange, 1> uninstantiated_ranges;
};

/// A view of the components of one mirror. A file without mirrors has one. A call that needs a
/// stale component fails.
class Mirror {
 public:
  /// `layout_end` is the end of the longest mirror.
  Mirror(std::span<const Component> components, std::uint64_t layout_end)
      : components_(components), layout_end_(layout_end) {}

  [[nodiscard]] std::uint64_t get_layout_end() const { return layout_end_; }
  /// Mirrors with a higher rank are read first.
  [[nodiscard]] int get_rank() const;
  [[nodiscard]] bool has_target_down() const;

  [[nodiscard]] Result<MappedRange> map_range(ByteRange range) const;

  /// Returns the file's size, the sum of the objects' blocks, and their latest times.
  [[nodiscard]] Task<Result<Lvb>> get_attributes(std::stop_token stop) const;
  /// Returns the lesser of `end` and the file's size, and asks as few objects as it can.
  [[nodiscard]] Task<Result<std::uint64_t>> clamp_to_size(std::uint64_t end,
                                                          std::stop_token stop) const;
  /// Like lseek(), but returns `max_file_bytes` for ENXIO, which is no failure of the mirror.
  [[nodiscard]] Task<Result<std::uint64_t>> seek(std::uint64_t offset, fs::SeekTarget target,
                                                 std::stop_token stop) const;

 private:
  [[nodiscard]] Result<void> check_current(ByteRange range) const;

  std::span<const Component> components_;
  std::uint64_t layout_end_;
};

/// Bounds the coroutines of one call. Each target's window bounds its RPCs.
inline constexpr std::size_t max_concurrent_stripes = 256;

}  // namespace ulnet::lustre::lov
