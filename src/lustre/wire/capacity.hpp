// The capacity of a target or a file system, as `lfs df` shows it.
#pragma once

#include <cstdint>

#include "lustre/wire/statfs.hpp"

namespace ulnet::lustre {

/// An amount of bytes or of inodes.
struct Space {
  std::uint64_t total = 0;
  std::uint64_t used = 0;
  std::uint64_t available = 0;

  /// `used` as a percentage of `used + available`, rounded up as df does.
  [[nodiscard]] unsigned get_percent_used() const;
  Space& operator+=(const Space& other);
  friend bool operator==(const Space&, const Space&) = default;
};

struct Capacity {
  Space bytes;
  Space inodes;

  Capacity& operator+=(const Capacity& other);
};

Capacity get_capacity(const Statfs& usage);

/// Returns the OSTs' space, and the MDTs' inodes with the free count capped by the OSTs' free
/// objects. `mdts` and `osts` are sums.
Capacity get_file_system_capacity(const Capacity& mdts, const Capacity& osts, bool has_osts);

}  // namespace ulnet::lustre
