#include "lustre/wire/capacity.hpp"

#include <algorithm>
#include <cmath>

namespace ulnet::lustre {
namespace {

std::uint64_t subtract_saturating(std::uint64_t minuend, std::uint64_t subtrahend) {
  return minuend - std::min(minuend, subtrahend);
}

}  // namespace

unsigned Space::get_percent_used() const {
  const auto used_amount = static_cast<long double>(used);
  const long double usable_amount = used_amount + static_cast<long double>(available);
  return used == 0 ? 0 : static_cast<unsigned>(std::ceil(100 * used_amount / usable_amount));
}

Space& Space::operator+=(const Space& other) {
  total += other.total;
  used += other.used;
  available += other.available;
  return *this;
}

Capacity get_capacity(const Statfs& usage) {
  return {
      .bytes = {.total = usage.blocks * usage.block_bytes,
                .used = subtract_saturating(usage.blocks, usage.free_blocks) * usage.block_bytes,
                .available = usage.available_blocks * usage.block_bytes},
      .inodes = {.total = usage.inodes,
                 .used = subtract_saturating(usage.inodes, usage.free_inodes),
                 .available = usage.free_inodes}};
}

Capacity& Capacity::operator+=(const Capacity& other) {
  bytes += other.bytes;
  inodes += other.inodes;
  return *this;
}

Capacity get_file_system_capacity(const Capacity& mdts, const Capacity& osts, bool has_osts) {
  Capacity total{.bytes = has_osts ? osts.bytes : mdts.bytes, .inodes = mdts.inodes};
  if (osts.inodes.total > 0 && osts.inodes.available < total.inodes.available) {
    total.inodes.available = osts.inodes.available;
    total.inodes.total = total.inodes.used + total.inodes.available;
  }
  return total;
}

}  // namespace ulnet::lustre
