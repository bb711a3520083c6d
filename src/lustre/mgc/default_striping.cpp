#include "lustre/mgc/default_striping.hpp"

#include <charconv>
#include <cstdint>
#include <tuple>
#include <ulnet/packed.hpp>
#include <utility>

namespace ulnet::lustre {
namespace {

struct LovDescriptor {
  std::int32_t stripe_count = 0;
  std::int64_t stripe_size = 0;
  auto fields() { return std::tie(padding<8>, stripe_count, padding<4>, stripe_size); }
};

void set_default_count(fs::DefaultStriping& striping, std::int64_t count) {
  if (count != 0) striping.stripe_count = static_cast<std::uint16_t>(count);
}

void set_default_size(fs::DefaultStriping& striping, std::int64_t size_bytes) {
  constexpr std::int64_t unit_bytes = 65536;
  if (size_bytes >= unit_bytes && std::in_range<std::uint32_t>(size_bytes)) {
    striping.stripe_size = static_cast<std::uint32_t>(size_bytes / unit_bytes * unit_bytes);
  }
}

}  // namespace

void apply_lov_descriptor(ByteView descriptor, std::endian order, fs::DefaultStriping& striping) {
  LovDescriptor values;
  if (!unpack_front(descriptor, values, order)) return;
  set_default_count(striping, values.stripe_count);
  set_default_size(striping, values.stripe_size);
}

void apply_lov_parameter(std::string_view assignment, fs::DefaultStriping& striping) {
  const std::string_view text = assignment.substr(assignment.find('=') + 1);
  std::int64_t value = 0;
  const char* const suffix = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  if (assignment.starts_with("lov.stripecount=")) set_default_count(striping, value);
  if (!assignment.starts_with("lov.stripesize=") || !std::in_range<std::uint32_t>(value)) return;
  const std::size_t position = suffix != text.data() + text.size()
                                   ? std::string_view("kKmMgG").find(*suffix)
                                   : std::string_view::npos;
  const std::size_t shift = position != std::string_view::npos ? 10 * ((position / 2) + 1) : 0;
  set_default_size(striping, value * (std::int64_t{1} << shift));
}

}  // namespace ulnet::lustre
