// Merges the pages of a directory's stripes in hash order, so that one cookie is a position in all
// of them. A plain directory counts as one stripe. It does no I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "lustre/mdc/mdt_client.hpp"

namespace ulnet::lustre {

class DirectoryMerger {
 public:
  DirectoryMerger(std::size_t stripe_count, std::uint64_t start_hash);

  [[nodiscard]] bool is_at_end() const { return queue_.empty(); }
  /// Returns a hash from which a new listing would return every entry that has not been taken.
  [[nodiscard]] std::uint64_t get_position() const {
    return is_at_end() ? end_of_directory : queue_.top().first;
  }

  /// Unless is_at_end(), returns the stripe whose pages from get_position() on are needed next.
  [[nodiscard]] std::optional<std::size_t> get_exhausted_stripe() const;
  /// Supplies the pages that get_exhausted_stripe() asks for.
  void add_pages(std::shared_ptr<const DirectoryPages> pages);
  /// Requires that no stripe is exhausted. The entry is valid until the next add_pages().
  const PageEntry& take_entry();

 private:
  struct Stripe {
    std::shared_ptr<const DirectoryPages> pages;
    std::size_t entry_index = 0;
    /// The names that were taken from earlier pages, and that these pages repeat. Sorted.
    std::vector<std::string> repeated_names;
  };
  /// The hash of a stripe's next entry or pages, and the index of the stripe.
  using Head = std::pair<std::uint64_t, std::size_t>;

  /// Moves the first stripe of the queue to the position of its next entry.
  void advance_first_stripe();

  std::vector<Stripe> stripes_;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> queue_;
};

inline bool is_dot_or_dot_dot(std::string_view name) { return name == "." || name == ".."; }

}  // namespace ulnet::lustre
