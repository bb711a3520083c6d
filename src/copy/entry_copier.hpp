// Copies one entry, with cp's rules for an existing destination and for hard links.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "copy/data_copier.hpp"

namespace ulnet::copy {

/// A destination directory whose entries can be created.
struct PreparedDirectory {
  /// Then none of its entries exists yet.
  bool is_new = false;
  /// To set after the last entry.
  std::optional<Metadata> final_metadata{};
};

/// Its functions report their errors.
class EntryCopier {
 public:
  explicit EntryCopier(const Environment& environment)
      : environment_(environment), reporter_(environment), data_copier_(environment) {}

  /// Copies anything but a directory. `may_exist` is false in a directory that is new.
  Task<> copy_leaf(const Item& item, bool may_exist);
  Task<std::optional<PreparedDirectory>> prepare_directory(const Item& item, bool may_exist);
  Task<> finish_directory(const Item& item, PreparedDirectory directory);

 private:
  struct Leaf {
    const Item& item;
    std::string path;
    /// The result of Stat.
    Response existing{};
    /// Only for a regular file.
    std::optional<fs::File> file{};
    fs::Attributes attributes{};
  };

  /// The names of one source inode.
  struct LinkGroup {
    /// Held while a name is being copied or linked.
    base::Mutex mutex;
    /// Of the first complete copy.
    std::optional<std::string> path;
    /// False if `path` was already up to date.
    bool is_new_copy = false;
    std::uint32_t seen_count = 0;
  };

  /// Returns false if the existing destination is to stay as it is.
  Task<bool> check_existing(Leaf& leaf);
  Task<bool> is_up_to_date(const Leaf& leaf);
  Task<bool> open_source(Leaf& leaf);
  /// Returns null if the inode's names are copied separately.
  std::shared_ptr<LinkGroup> join_link_group(const Item& item, const fs::Attributes& attributes);
  Task<bool> create_or_link(Leaf& leaf);
  Task<> adopt_earlier_copy(const Leaf& leaf, LinkGroup& group);
  Task<bool> link(const Leaf& leaf, std::string existing_path);
  Task<bool> create(Leaf& leaf);
  Task<std::optional<fs::Attributes>> stat_source(const Item& item, bool needs_times);
  Task<std::optional<Metadata>> read_metadata(const Item& item, const fs::Attributes& attributes);

  const Environment& environment_;
  Reporter reporter_;
  DataCopier data_copier_;
  /// An inode is forgotten when all of its names have been seen.
  std::map<std::pair<const fs::FileSystem*, fs::Fid>, std::shared_ptr<LinkGroup>> link_groups_;
};

}  // namespace ulnet::copy
