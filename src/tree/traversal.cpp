#include "tree/traversal.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ulnet::tree {
namespace {

constexpr std::size_t max_batch_size = 1024;
constexpr std::size_t root_batch_size = 256;
/// Several times a target's RPC window, because a task may wait for an MDT or for any OST.
constexpr std::size_t max_task_count = 256;
/// The window is this fraction of Options::max_buffered_entry_count, so that nothing in it is ever
/// dropped.
constexpr std::size_t window_divisor = 16;
constexpr std::size_t min_expected_read_size = 64;

bool is_dot_entry(const Entry& entry) {
  return entry.depth > 0 && (entry.name == "." || entry.name == "..");
}

void set_attributes(Entry& entry, Result<fs::Attributes> attributes) {
  if (!attributes) {
    entry.error = std::move(attributes.error());
    return;
  }
  entry.attributes = *attributes;
  entry.fid = attributes->fid;
  entry.type = attributes->mode & S_IFMT;
}

}  // namespace

/// What remains of the read-ahead window.
struct Traversal::Window {
  void add_entries(std::size_t count) { entry_count -= static_cast<std::ptrdiff_t>(count); }

  std::ptrdiff_t entry_count = 0;
  std::ptrdiff_t directory_count = 128;
};

Traversal::Traversal(fs::FileSystem& file_system, fs::Context context, std::vector<Root> roots,
                     Options options)
    : file_system_(file_system),
      roots_(std::move(roots)),
      options_(std::move(options)),
      stop_callback_(std::move(context.stop), RequestStop{stop_source_}),
      context_{std::move(context.credentials), stop_source_.get_token()},
      batch_timer_(get_worker(), [this] { batch_due_.notify_all(); }) {}

Task<Result<std::vector<Entry>>> Traversal::read() {
  if (state_ == State::created) {
    state_ = State::running;
    stack_.push_back(std::make_shared<Listing>(Entry{}, nullptr));
    tasks_.spawn(run());
  }
  while (!is_batch_due()) {
    if (!co_await batch_due_.wait(context_.stop)) break;
  }
  const bool is_stopped = state_ == State::running && context_.stop.stop_requested();
  std::vector<Entry> batch = std::exchange(batch_, {});
  if (is_stopped || stack_.empty()) std::ignore = co_await close();
  if (is_stopped) co_return fail(Errc::cancelled, "the traversal was interrupted");
  notify_change();
  co_return batch;
}

Task<Result<void>> Traversal::close() {
  stop_source_.request_stop();
  co_await tasks_.join();
  batch_timer_.cancel();
  stack_.clear();
  batch_.clear();
  state_ = State::closed;
  co_return {};
}

Task<> Traversal::run() {
  while (!stack_.empty() && !context_.stop.stop_requested()) {
    has_changed_ = false;
    fill_batch();
    limit_memory();
    const std::size_t window_size = options_.max_buffered_entry_count / window_divisor;
    Window window{.entry_count = static_cast<std::ptrdiff_t>(std::max(window_size, 1UZ))};
    for (const std::shared_ptr<Listing>& listing : stack_ | std::views::reverse) {
      if (!read_ahead(listing, window)) break;
    }
    if (has_changed_) {
      co_await resume_on(get_worker());
    } else {
      co_await changed_.wait(context_.stop);
    }
  }
}

void Traversal::notify_change() {
  has_changed_ = true;
  changed_.notify_one();
}

bool Traversal::is_batch_due() const {
  return stack_.empty() || batch_.size() == max_batch_size ||
         (!batch_.empty() && !batch_timer_.running());
}

void Traversal::fill_batch() {
  const bool was_empty = batch_.empty();
  while (!stack_.empty() && batch_.size() < max_batch_size) {
    Listing& listing = *stack_.back();
    if (listing.slots.empty() && listing.is_complete) {
      if (listing.parent != nullptr) batch_.push_back(std::move(listing.directory));
      stack_.pop_back();
      continue;
    }
    if (listing.admitted_count == 0 || !listing.slots.front().is_ready) break;
    batch_.push_back(listing.pop_entry());
    if (batch_.back().event == Event::enter) {
      stack_.push_back(std::move(listing.children.front()));
      listing.children.pop_front();
    }
  }
  if (was_empty && !batch_.empty() && options_.max_batch_delay > Duration::zero()) {
    batch_timer_.start(options_.max_batch_delay);
  }
  if (is_batch_due()) batch_due_.notify_all();
}

// Each descent leaves behind what had been read ahead for the outer directories.
void Traversal::limit_memory() {
  const std::size_t limit = options_.max_buffered_entry_count / 2;
  if (new_entry_count_ <= limit) return;
  new_entry_count_ = 0;
  std::size_t kept_count = std::max(limit, 1UZ);
  for (const std::shared_ptr<Listing>& listing : stack_ | std::views::reverse) {
    if (!listing->is_in_use()) {
      listing->discard_children(kept_count);
      if (kept_count == 0 && !options_.directory_order) listing->discard_slots();
    }
    kept_count -= std::min(kept_count, listing->count_buffered_entries());
  }
}

bool Traversal::read_ahead(const std::shared_ptr<Listing>& listing, Window& window) {
  const auto read_child_ahead = [&](const std::shared_ptr<Listing>& child) {
    window.add_entries(child->slots.size() - child->admitted_count);
    return read_ahead(child, window);
  };
  const auto is_full = [&] {
    return window.entry_count <= 0 || tasks_.get_task_count() >= max_task_count;
  };
  if (window.directory_count-- <= 0) return false;
  window.add_entries(listing->admitted_count);
  if (!std::ranges::all_of(listing->children, read_child_ahead)) return false;

  while (listing->admitted_count < listing->slots.size()) {
    if (is_full()) return false;
    Listing::Slot& slot = listing->slots[listing->admitted_count++];
    window.add_entries(1);
    // Wakes run() for an entry that is ready at once.
    has_changed_ |= listing == stack_.back();
    const bool is_entered = slot.entry.event == Event::enter;
    if (is_entered) listing->children.push_back(std::make_shared<Listing>(slot.entry, &*listing));
    if (!slot.is_ready) tasks_.spawn(visit(listing, slot));
    if (is_entered && !read_child_ahead(listing->children.back())) return false;
  }

  if (listing->is_complete) return true;
  if (is_full()) return false;
  window.add_entries(expected_read_size_);
  if (!listing->is_reading) tasks_.spawn(extend(listing));
  return true;
}

Task<> Traversal::visit(std::shared_ptr<Listing> listing, Listing::Slot& slot) {
  ++listing->visit_count;
  co_await options_.visit(slot.entry, context_);
  --listing->visit_count;
  slot.is_ready = true;
  notify_change();
}

Task<> Traversal::extend(std::shared_ptr<Listing> listing) {
  listing->is_reading = true;
  co_await (listing->parent == nullptr ? read_roots(*listing) : read_entries(*listing));
  listing->is_reading = false;
  notify_change();
}

Task<> Traversal::read_roots(Listing& listing) {
  const std::size_t first = listing.read_cookie;
  std::vector<Listing::Slot> slots(std::min(root_batch_size, roots_.size() - first));
  std::ignore = co_await base::for_each_concurrently(slots.size(), slots.size(), [&](auto index) {
    const Root& root = roots_[first + index];
    slots[index] = {.entry{.name = root.name}, .next_cookie = first + index + 1};
    return fetch_attributes(slots[index].entry, root.location);
  });
  append_slots(listing, std::move(slots));
  if (listing.read_cookie == roots_.size()) listing.finish();
}

Task<> Traversal::read_entries(Listing& listing) {
  if (!listing.handle) {
    Result<fs::Directory> opened =
        co_await file_system_.open_directory(context_, listing.directory.get_location(),
                                             {.attributes = options_.attributes,
                                              .dot_entries = options_.dot_entries,
                                              .start_cookie = listing.read_cookie});
    if (!opened) co_return finish_directory(listing, std::move(opened.error()));
    // The name may have been replaced since it was listed. A cookie is valid in only one directory.
    if (opened->get_fid() != listing.directory.fid && listing.read_cookie != 0) {
      co_return finish_directory(listing, fs::fail_with_errno(ESTALE).error());
    }
    listing.directory.fid = opened->get_fid();
    listing.handle = std::move(*opened);
  }
  auto entries = co_await listing.handle.value().read(context_.stop);
  if (!entries) co_return finish_directory(listing, std::move(entries.error()));
  if (entries->empty()) co_return finish_directory(listing, std::nullopt);

  std::vector<Listing::Slot> slots;
  slots.reserve(entries->size());
  std::vector<Entry*> untyped;
  for (fs::DirectoryEntry& source : *entries) {
    if (options_.skip_hidden && source.name.starts_with('.')) continue;
    slots.push_back({.entry{.depth = listing.directory.depth + 1,
                            .name = std::move(source.name),
                            .fid = source.fid,
                            .parent = listing.directory.fid,
                            .type = source.type},
                     .next_cookie = source.next_cookie});
    Entry& entry = slots.back().entry;
    if (source.attributes) set_attributes(entry, std::move(*source.attributes));
    if (entry.type == 0 && !entry.error) untyped.push_back(&entry);
  }
  std::ignore =
      co_await base::for_each_concurrently(untyped.size(), max_task_count, [&](auto index) {
        return fetch_attributes(*untyped[index], untyped[index]->get_location());
      });
  append_slots(listing, std::move(slots));
}

Task<Result<void>> Traversal::fetch_attributes(Entry& entry, fs::Location location) {
  const fs::AttributeMask mask = options_.attributes.value_or(fs::AttributeMask::basic);
  set_attributes(entry, co_await file_system_.stat(context_, std::move(location), mask));
  co_return {};
}

void Traversal::append_slots(Listing& listing, std::vector<Listing::Slot> slots) {
  new_entry_count_ += slots.size();
  expected_read_size_ = std::max({slots.size(), expected_read_size_ / 2, min_expected_read_size});
  for (Listing::Slot& slot : slots) {
    Entry& entry = slot.entry;
    if (entry.is_directory() && !entry.error && entry.depth < options_.max_depth &&
        !is_dot_entry(entry)) {
      const bool is_deferred = options_.directory_order && entry.depth > 0;
      (is_deferred ? listing.deferred_directories.emplace_back(entry) : entry).event = Event::enter;
    }
    slot.is_ready = !options_.visit || entry.error;
    listing.read_cookie = slot.next_cookie;
    listing.slots.push_back(std::move(slot));
  }
}

void Traversal::finish_directory(Listing& listing, std::optional<Error> error) {
  std::vector<Entry> directories = std::exchange(listing.deferred_directories, {});
  std::ranges::stable_sort(directories, std::ref(options_.directory_order));
  for (Entry& entry : directories) {
    listing.slots.push_back({.entry = std::move(entry), .is_ready = !options_.visit});
  }
  listing.finish(std::move(error));
}

}  // namespace ulnet::tree
