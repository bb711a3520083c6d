// Each event of the traversal becomes a task. A task waits only for earlier ones (an entry for its
// directory to be made, and the end of a directory for its entries), so any number may be pending
// without deadlock, and many directories are copied at once.
#include "copy/copy.hpp"

#include <algorithm>
#include <format>
#include <map>
#include <memory>

#include "copy/entry_copier.hpp"
#include "runtime/descriptor.hpp"
#include "tree/walker.hpp"

namespace ulnet::copy {
namespace {

/// Linux's limit on the symbolic links in one path.
constexpr std::size_t max_link_depth = 40;

/// Returns the name of the copy of `source` in a destination directory. It is `.` if the contents
/// of `source` go into that directory itself.
std::string get_destination_name(const Source& source) {
  std::string_view name = source.text;
  name = name.substr(0, name.find_last_not_of('/') + 1);
  name = name.substr(name.rfind('/') + 1);
  return std::string(name == ".." ? "." : name);
}

class TreeCopier {
 public:
  explicit TreeCopier(const Environment& environment)
      : environment_(environment),
        options_(environment.options),
        reporter_(environment),
        entry_copier_(environment) {}

  Task<> run(std::span<const Source> sources) {
    if (!co_await select_target(sources.size())) co_return;
    while (!sources.empty() && !is_stopped()) {
      fs::FileSystem* const file_system = sources.front().file_system;
      std::vector<tree::Root> roots;
      for (operands_ = sources; !sources.empty() && sources.front().file_system == file_system;) {
        tree::Root& root = roots.emplace_back(sources.front().path, sources.front().text);
        root.location.follow = options_.followed_links != LinkMode::none;
        sources = sources.subspan(1);
      }
      co_await traverse(*file_system, std::move(roots));
    }
    environment_.progress.is_traversal_complete = true;
    co_await tasks_.join();
  }

 private:
  struct Directory {
    Item item;
    Directory* parent = nullptr;
    fs::Fid fid{};
    bool is_preparing = true;
    /// Not set if the entries cannot be copied.
    std::optional<PreparedDirectory> prepared{};
    /// Includes subdirectories until they are finished.
    std::size_t pending_entry_count = 0;
    base::ConditionVariable prepared_changed{};
    base::ConditionVariable entries_finished{};
  };

  [[nodiscard]] bool is_stopped() const { return environment_.context.stop.stop_requested(); }
  [[nodiscard]] Directory* get_current_directory() const {
    return directories_.empty() ? nullptr : directories_.back().get();
  }

  /// Decides whether the sources go into the destination or onto it.
  Task<bool> select_target(std::size_t source_count) {
    if (options_.target_mode == TargetMode::no_directory) co_return true;
    Request stat = Stat{.follows = true};
    const Response target = co_await environment_.destination.execute(std::move(stat));
    is_target_directory_ = S_ISDIR(target.mode);
    const bool is_option = options_.target_mode == TargetMode::directory;
    if (is_target_directory_ || (source_count == 1 && !is_option)) co_return true;
    const int type_errno = target.mode == 0 || S_ISLNK(target.mode) ? ENOENT : ENOTDIR;
    co_await reporter_.report_error(std::format(
        "target {}{}: {}", is_option ? "directory " : "",
        environment_.output.quote_name(options_.destination),
        runtime::describe_errno(target.has_failed() ? target.error_number : type_errno)));
    co_return false;
  }

  Task<> traverse(fs::FileSystem& file_system, std::vector<tree::Root> roots) {
    tree::Options walk_options;
    if (!options_.is_recursive) walk_options.max_depth = 0;
    if (options_.followed_links == LinkMode::all) {
      walk_options.visit = std::bind_front(stat_link_target, std::ref(file_system));
    }
    tree::Walker walker(file_system, environment_.context, std::move(roots),
                        std::move(walk_options));
    const std::size_t base_depth = directories_.size();
    for (;;) {
      auto entries = co_await walker.read();
      if (!entries || entries->empty()) break;
      for (tree::Entry& entry : *entries) {
        if (!is_stopped()) co_await handle_event(file_system, entry);
      }
    }
    while (directories_.size() > base_depth) leave_directory(std::nullopt);
  }

  /// Stores the attributes of the target in the `data` of a symbolic link.
  static Task<> stat_link_target(fs::FileSystem& file_system, tree::Entry& entry,
                                 const fs::Context& context) {
    if (!S_ISLNK(entry.type)) co_return;
    const fs::Location location(entry.parent, entry.name);
    auto target = co_await file_system.stat(context, location, fs::AttributeMask::basic);
    if (target) entry.data = *target;
    if (!target) entry.error = std::move(target.error());
  }

  Task<> handle_event(fs::FileSystem& file_system, tree::Entry& entry) {
    if (skipped_depth_ > 0) {
      if (entry.event == tree::Event::enter) ++skipped_depth_;
      if (entry.event == tree::Event::leave) --skipped_depth_;
      co_return;
    }
    co_await tasks_.wait_until_at_most(max_concurrent_file_count - 1);
    if (entry.event == tree::Event::leave) co_return leave_directory(std::move(entry.error));

    Item item = make_item(file_system, entry);
    if (!co_await check_item(item, entry)) {
      skipped_depth_ = entry.event == tree::Event::enter ? 1 : 0;
    } else if (entry.event == tree::Event::enter) {
      enter_directory(std::move(item), entry.fid);
    } else if (S_ISDIR(item.type)) {
      co_await follow_link(item);
    } else {
      tasks_.spawn(copy_leaf(std::move(item), add_pending_entry()));
    }
  }

  Item make_item(fs::FileSystem& file_system, const tree::Entry& entry) {
    Item item{.file_system = &file_system,
              .location = entry.get_location(),
              .type = entry.type,
              .source_name = entry.name};
    if (const auto* const target = std::any_cast<fs::Attributes>(&entry.data)) {
      item.location = target->fid;
      item.type = target->mode & S_IFMT;
    }
    if (const Directory* const parent = get_current_directory()) {
      item.parent = &parent->item;
      item.destination_name = entry.name;
    } else {
      if (is_target_directory_) item.destination_name = get_destination_name(operands_.front());
      operands_ = operands_.subspan(1);
    }
    return item;
  }

  /// Returns false if the item is not to be copied.
  Task<bool> check_item(const Item& item, const tree::Entry& entry) {
    const Directory* const parent = get_current_directory();
    if (parent != nullptr && !parent->is_preparing && !parent->prepared) co_return false;
    if (entry.error) {
      co_await reporter_.report_source_error(item, "cannot stat", *entry.error);
    } else if (S_ISDIR(item.type) && !options_.is_recursive) {
      co_await reporter_.report_error("-r not specified; omitting directory " +
                                      reporter_.quote_source(item));
    } else if (entry.event == tree::Event::enter && link_depth_ > 0 && is_ancestor(entry.fid)) {
      co_await reporter_.report_error("cannot copy cyclic symbolic link " +
                                      reporter_.quote_source(item));
    } else {
      if (parent != nullptr) co_return true;
      co_return co_await claim_operand_name(item);
    }
    co_return false;
  }

  [[nodiscard]] bool is_ancestor(const fs::Fid& fid) const {
    return std::ranges::any_of(directories_, [&](const auto& other) { return other->fid == fid; });
  }

  /// Operands whose copies overlap are copied one after the other, as by cp.
  Task<bool> claim_operand_name(const Item& item) {
    const auto [claim, is_first] = operand_names_.try_emplace(item.destination_name, item.type);
    if (!is_first && !S_ISDIR(claim->second) && !S_ISDIR(item.type)) {
      if (options_.policy.keeps_existing) co_return false;
      co_await reporter_.report_error(std::format("will not overwrite just-created {} with {}",
                                                  reporter_.quote_destination(item),
                                                  reporter_.quote_source(item)));
      co_return false;
    }
    if (!is_first || operand_names_.contains(".")) co_await tasks_.join();
    co_return true;
  }

  Task<> follow_link(const Item& item) {
    if (link_depth_ == max_link_depth) {
      const Error error = fs::fail_with_errno(ELOOP).error();
      co_return co_await reporter_.report_source_error(item, "cannot stat", error);
    }
    std::vector<tree::Root> roots;
    roots.emplace_back(item.location, item.source_name);
    ++link_depth_;
    co_await traverse(*item.file_system, std::move(roots));
    --link_depth_;
  }

  void enter_directory(Item item, const fs::Fid& fid) {
    Directory* const parent = add_pending_entry();
    directories_.push_back(std::make_unique<Directory>(std::move(item), parent, fid));
    tasks_.spawn(prepare_directory(*directories_.back()));
  }

  void leave_directory(std::optional<Error> listing_error) {
    std::unique_ptr<Directory> directory = std::move(directories_.back());
    directories_.pop_back();
    tasks_.spawn(finish_directory(std::move(directory), std::move(listing_error)));
  }

  /// Returns the current directory, which stays valid until remove_pending_entry().
  Directory* add_pending_entry() {
    Directory* const parent = get_current_directory();
    if (parent != nullptr) ++parent->pending_entry_count;
    return parent;
  }

  static void remove_pending_entry(Directory* parent) {
    if (parent != nullptr && --parent->pending_entry_count == 0) {
      parent->entries_finished.notify_all();
    }
  }

  /// Returns false if no entry is to be created in `directory`, which is null for an operand.
  Task<bool> wait_until_prepared(Directory* directory) {
    while (directory != nullptr && directory->is_preparing) {
      co_await directory->prepared_changed.wait();
    }
    co_return !is_stopped() && (directory == nullptr || directory->prepared);
  }

  static bool may_have_entries(const Directory* directory) {
    return directory == nullptr || !directory->prepared || !directory->prepared->is_new;
  }

  Task<> copy_leaf(Item item, Directory* parent) {
    if (co_await wait_until_prepared(parent)) {
      co_await entry_copier_.copy_leaf(item, may_have_entries(parent));
    }
    remove_pending_entry(parent);
  }

  Task<> prepare_directory(Directory& directory) {
    if (co_await wait_until_prepared(directory.parent)) {
      directory.prepared = co_await entry_copier_.prepare_directory(
          directory.item, may_have_entries(directory.parent));
    }
    directory.is_preparing = false;
    directory.prepared_changed.notify_all();
  }

  Task<> finish_directory(std::unique_ptr<Directory> directory,
                          std::optional<Error> listing_error) {
    co_await wait_until_prepared(directory.get());
    while (directory->pending_entry_count > 0) co_await directory->entries_finished.wait();
    // After a stop request the directory stays writable, so that the copy can be resumed.
    if (directory->prepared && !is_stopped()) {
      const Item& item = directory->item;
      PreparedDirectory prepared = std::move(*directory->prepared);
      if (listing_error) {
        co_await reporter_.report_source_error(item, "cannot access", *listing_error);
      }
      co_await entry_copier_.finish_directory(item, std::move(prepared));
    }
    remove_pending_entry(directory->parent);
  }

  const Environment& environment_;
  const Options& options_;
  Reporter reporter_;
  EntryCopier entry_copier_;
  base::TaskGroup tasks_;
  bool is_target_directory_ = false;
  /// Starts with the operand of the next root.
  std::span<const Source> operands_;
  /// The type of the first operand with each destination name.
  std::map<std::string, std::uint32_t> operand_names_;
  /// Those that the traversal has entered and not left, from the top down.
  std::vector<std::unique_ptr<Directory>> directories_;
  /// The number of `leave` events until the end of a subtree that is not copied.
  std::size_t skipped_depth_ = 0;
  std::size_t link_depth_ = 0;
};

}  // namespace

Task<> copy_sources(Environment environment, std::span<const Source> sources) {
  TreeCopier copier(environment);
  co_await copier.run(sources);
}

}  // namespace ulnet::copy
