#include "lustre/lmv/directory_merger.hpp"

#include <algorithm>
#include <ranges>

namespace ulnet::lustre {

DirectoryMerger::DirectoryMerger(std::size_t stripe_count, std::uint64_t start_hash)
    : stripes_(stripe_count) {
  if (start_hash >= end_of_directory) return;
  for (std::size_t index = 0; index < stripe_count; ++index) queue_.emplace(start_hash, index);
}

std::optional<std::size_t> DirectoryMerger::get_exhausted_stripe() const {
  const std::size_t index = queue_.top().second;
  const Stripe& stripe = stripes_[index];
  if (stripe.pages && stripe.entry_index < stripe.pages->entries.size()) return std::nullopt;
  return index;
}

void DirectoryMerger::add_pages(std::shared_ptr<const DirectoryPages> pages) {
  Stripe& stripe = stripes_[queue_.top().second];
  stripe.repeated_names.clear();
  if (stripe.pages) {
    for (const PageEntry& entry : stripe.pages->entries | std::views::reverse) {
      if (entry.hash != stripe.pages->end.next_hash) break;
      stripe.repeated_names.emplace_back(entry.name);
    }
    std::ranges::sort(stripe.repeated_names);
  }
  stripe.pages = std::move(pages);
  stripe.entry_index = 0;
  advance_first_stripe();
}

const PageEntry& DirectoryMerger::take_entry() {
  Stripe& stripe = stripes_[queue_.top().second];
  const PageEntry& entry = stripe.pages->entries[stripe.entry_index++];
  advance_first_stripe();
  return entry;
}

void DirectoryMerger::advance_first_stripe() {
  const std::size_t index = queue_.top().second;
  queue_.pop();
  Stripe& stripe = stripes_[index];
  for (; stripe.entry_index < stripe.pages->entries.size(); ++stripe.entry_index) {
    const PageEntry& entry = stripe.pages->entries[stripe.entry_index];
    // Every stripe has its own `.` and `..`.
    if (index != 0 && is_dot_or_dot_dot(entry.name)) continue;
    if (std::ranges::binary_search(stripe.repeated_names, entry.name, std::less<>())) continue;
    queue_.emplace(entry.hash, index);
    return;
  }
  const std::uint64_t next_hash = stripe.pages->end.next_hash;
  if (next_hash < end_of_directory) queue_.emplace(next_hash, index);
}

}  // namespace ulnet::lustre
