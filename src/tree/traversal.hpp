// The state of a Walker, which belongs to the file system's worker.
//
// `stack_` has the listing of each directory that has been entered and not left. Whenever a task
// completes or the caller takes a batch, run() moves the finished entries to `batch_`, and then
// starts tasks for a window of the entries that come next in depth-first order.
#pragma once

#include <memory>
#include <stop_token>
#include <ulnet/timer.hpp>
#include <vector>

#include "base/task_group.hpp"
#include "tree/listing.hpp"

namespace ulnet::tree {

class Traversal : base::Immovable {
 public:
  Traversal(fs::FileSystem& file_system, fs::Context context, std::vector<Root> roots,
            Options options);

  Task<Result<std::vector<Entry>>> read();
  Task<Result<void>> close();

  [[nodiscard]] Worker& get_worker() const { return file_system_.get_worker(); }
  [[nodiscard]] bool is_running() const { return state_ == State::running; }

 private:
  enum class State : std::uint8_t { created, running, closed };
  struct Window;
  struct RequestStop {
    void operator()() const { source.request_stop(); }
    std::stop_source& source;
  };

  Task<> run();
  void notify_change();
  [[nodiscard]] bool is_batch_due() const;
  void fill_batch();
  void limit_memory();
  /// Returns false if `window` is full.
  bool read_ahead(const std::shared_ptr<Listing>& listing, Window& window);

  Task<> visit(std::shared_ptr<Listing> listing, Listing::Slot& slot);
  Task<> extend(std::shared_ptr<Listing> listing);
  Task<> read_roots(Listing& listing);
  Task<> read_entries(Listing& listing);
  Task<Result<void>> fetch_attributes(Entry& entry, fs::Location location);
  void append_slots(Listing& listing, std::vector<Listing::Slot> slots);
  void finish_directory(Listing& listing, std::optional<Error> error);

  fs::FileSystem& file_system_;
  std::vector<Root> roots_;
  Options options_;
  std::stop_source stop_source_;
  std::stop_callback<RequestStop> stop_callback_;
  /// Has the token of `stop_source_`.
  fs::Context context_;

  State state_ = State::created;
  std::vector<std::shared_ptr<Listing>> stack_;
  /// The entries that have been read since limit_memory() last counted.
  std::size_t new_entry_count_ = 0;
  /// What a directory read in progress counts for in the window. Follows the recent reads.
  std::size_t expected_read_size_ = 1024;
  bool has_changed_ = false;
  base::ConditionVariable changed_;

  std::vector<Entry> batch_;
  base::ConditionVariable batch_due_;
  /// Runs from the first entry of `batch_` for Options::max_batch_delay.
  Timer batch_timer_;
  base::TaskGroup tasks_;
};

}  // namespace ulnet::tree
