#include "tree/listing.hpp"

#include <utility>

namespace ulnet::tree {
namespace {

/// Bounds the memory and the time that a server with an endless tree can consume.
constexpr std::uint32_t depth_limit = 4096;

}  // namespace

Listing::Listing(Entry directory_entry, const Listing* parent_listing)
    : directory(std::move(directory_entry)), parent(parent_listing) {
  directory.event = Event::leave;
  directory.data.reset();
  directory.error.reset();
  if (directory.depth >= depth_limit) finish(fs::fail_with_errno(ENAMETOOLONG).error());
  for (const Listing* ancestor = parent; ancestor != nullptr; ancestor = ancestor->parent) {
    if (ancestor->parent != nullptr && ancestor->directory.fid == directory.fid) {
      finish(fs::fail_with_errno(ELOOP, "The directory is its own ancestor").error());
    }
  }
}

Entry Listing::pop_entry() {
  Slot& slot = slots.front();
  is_resumable = std::exchange(resume_cookie, slot.next_cookie) != slot.next_cookie;
  Entry entry = std::move(slot.entry);
  slots.pop_front();
  --admitted_count;
  return entry;
}

// The recursion is no deeper than the read-ahead window.
std::size_t Listing::count_buffered_entries() const {
  std::size_t count = slots.size();
  for (const std::shared_ptr<Listing>& child : children) count += child->count_buffered_entries();
  return count;
}

void Listing::discard_children(std::size_t kept_count) {
  std::size_t child_count = 0;
  std::size_t entry_count = 0;
  std::size_t index = 0;
  for (; index < admitted_count && entry_count < kept_count; ++index) {
    if (slots[index].entry.event != Event::enter) continue;
    entry_count += children[child_count++]->count_buffered_entries();
  }
  children.resize(child_count);
  admitted_count = index;
}

void Listing::discard_slots() {
  if (!is_resumable || slots.empty()) return;
  slots = {};
  handle.reset();
  read_cookie = resume_cookie;
  is_complete = false;
  directory.error.reset();
}

void Listing::finish(std::optional<Error> error) {
  directory.error = std::move(error);
  handle.reset();
  is_complete = true;
}

}  // namespace ulnet::tree
