// The part of one directory that a traversal has read and not yet yielded.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tree/walker.hpp"

namespace ulnet::tree {

struct Listing {
  struct Slot {
    Entry entry;
    /// Where the directory continues after `entry`.
    std::uint64_t next_cookie = 0;
    /// Needs no call of Options::visit, or has had it.
    bool is_ready = false;
  };

  /// Without a `parent_listing`, the entries are the roots, and a cookie is the index of a root.
  Listing(Entry directory_entry, const Listing* parent_listing);

  /// Removes the first slot.
  Entry pop_entry();
  /// Includes the listings of subdirectories.
  [[nodiscard]] std::size_t count_buffered_entries() const;
  /// Drops the listings of the subdirectories that follow the first `kept_count` entries in them.
  void discard_children(std::size_t kept_count);
  /// Drops the entries, if they can be listed again. There must be no children.
  void discard_slots();
  /// Nothing may be discarded while a task uses the listing.
  [[nodiscard]] bool is_in_use() const { return is_reading || visit_count > 0; }
  void finish(std::optional<Error> error = {});

  /// The `leave` event.
  Entry directory;
  /// Null for the roots. A task must not use it, because it may outlive the parent.
  const Listing* parent;

  /// Tasks refer to the elements, which a deque never moves.
  std::deque<Slot> slots;
  /// The number of leading `slots` that have entered the read-ahead window.
  std::size_t admitted_count = 0;
  /// One for each admitted `enter` event. Shared with the tasks that use them.
  std::deque<std::shared_ptr<Listing>> children;
  /// For Options::directory_order.
  std::vector<Entry> deferred_directories;

  std::optional<fs::Directory> handle;
  /// The position after the last entry that was popped.
  std::uint64_t resume_cookie = 0;
  /// False if a popped entry has the hash `resume_cookie` too, and so would be listed twice.
  bool is_resumable = true;
  /// The position after the last entry that was read.
  std::uint64_t read_cookie = 0;
  bool is_reading = false;
  bool is_complete = false;
  std::size_t visit_count = 0;
};

}  // namespace ulnet::tree
