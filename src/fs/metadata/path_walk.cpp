#include "fs/metadata/path_walk.hpp"

#include <linux/limits.h>
#include <unistd.h>

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "lustre/lmv/directory_merger.hpp"

namespace ulnet::fs {
namespace {

/// MAXSYMLINKS of Linux.
constexpr unsigned max_link_count = 40;

std::unexpected<Error> fail_outside_link() {
  return fail_with_errno(EXDEV, "a symbolic link points outside the file system");
}

class PathWalk {
 public:
  PathWalk(Metadata& metadata, const Context& context, const Location& location,
           lustre::Intent intent)
      : metadata_(metadata),
        context_(context),
        location_(location),
        intent_(intent),
        remaining_(location.path),
        original_tail_bytes_(remaining_.size()) {}

  Task<Result<ResolvedPath>> run() {
    const Fid root = metadata_.get_root();
    const Fid start = remaining_.starts_with('/') ? root : location_.start.value_or(root);
    const bool has_no_name = !has_more_names();
    auto inode = co_await metadata_.load(
        context_, start, has_no_name ? get_required_bits(intent_) : inode_bit::permissions);
    if (!inode) co_return fail(std::move(inode.error()));
    current_.inode = std::move(*inode);

    while (!remaining_.empty()) {
      if (!current_.inode->get_attributes().is_directory()) co_return fail_with_errno(ENOTDIR);
      if (!has_more_names()) break;
      const std::string_view name = take_name();
      const auto advanced =
          co_await (lustre::is_dot_or_dot_dot(name) ? enter_dot_entry(name) : enter(name));
      if (!advanced) co_return fail(advanced.error());
    }
    co_return std::move(current_);
  }

 private:
  [[nodiscard]] bool has_more_names() const {
    return remaining_.find_first_not_of('/') != std::string_view::npos;
  }

  std::string_view take_name() {
    remaining_.remove_prefix(remaining_.find_first_not_of('/'));
    is_in_link_ = remaining_.size() > original_tail_bytes_;
    const std::string_view name = remaining_.substr(0, remaining_.find('/'));
    remaining_.remove_prefix(name.size());
    original_tail_bytes_ = std::min(original_tail_bytes_, remaining_.size());
    return name;
  }

  Task<Result<void>> enter(std::string_view name) {
    auto found = co_await metadata_.look_up(context_, *current_.inode, name,
                                            has_more_names() ? lustre::Intent::lookup : intent_);
    if (!found) co_return fail(std::move(found.error()));
    // A trailing slash follows a link too.
    if (found->inode->get_attributes().is_symbolic_link() &&
        (location_.follow || !remaining_.empty())) {
      co_return co_await follow_link(*found->inode);
    }
    ancestors_.push_back(current_.inode);
    current_ = {.inode = std::move(found->inode),
                .parent = ancestors_.back(),
                .handle = std::move(found->handle)};
    co_return {};
  }

  Task<Result<void>> enter_dot_entry(std::string_view name) {
    auto permitted = co_await metadata_.check_permission(context_, *current_.inode, X_OK);
    if (!permitted || name == ".") co_return permitted;
    if (current_.inode->get_fid() == metadata_.get_root() && is_in_link_) {
      co_return fail_outside_link();
    }
    Result<Fid> parent;
    if (ancestors_.empty()) {
      parent = co_await metadata_.get_parent(context_, *current_.inode);
    } else {
      parent = ancestors_.back()->get_fid();
      ancestors_.pop_back();
    }
    if (!parent) co_return fail(std::move(parent.error()));
    auto inode = co_await metadata_.load(context_, *parent, inode_bit::permissions);
    if (!inode) co_return fail(std::move(inode.error()));
    current_ = {.inode = std::move(*inode)};
    co_return {};
  }

  Task<Result<void>> follow_link(Inode& link) {
    if (++link_count_ > max_link_count) co_return fail_with_errno(ELOOP);
    if (!has_more_names() && !may_follow_link(context_.credentials, link.get_attributes(),
                                              current_.inode->get_attributes())) {
      co_return fail_with_errno(EACCES);
    }
    auto link_target = co_await metadata_.read_link(context_, link);
    if (!link_target) co_return fail(std::move(link_target.error()));
    if (link_target->empty()) co_return fail_with_errno(ENOENT);
    if (link_target->starts_with('/')) co_return fail_outside_link();
    link_target->append(remaining_);
    expanded_path_ = std::move(*link_target);
    remaining_ = expanded_path_;
    // Each link can add 2,000 components, all of which may be cached.
    co_await resume_on(metadata_.get_worker());
    co_return {};
  }

  Metadata& metadata_;
  const Context& context_;
  const Location& location_;
  const lustre::Intent intent_;

  ResolvedPath current_;
  /// The directories that lead from the start to `current_`.
  boost::container::small_vector<InodeRef, 8> ancestors_;
  /// Empty, or starts with a slash once a name has been taken.
  std::string_view remaining_;
  /// Holds `remaining_` after a link.
  std::string expanded_path_;
  /// How much of the end of `remaining_` is from the caller's path, and not from a link.
  std::size_t original_tail_bytes_;
  /// The last name that was taken is from a link.
  bool is_in_link_ = false;
  unsigned link_count_ = 0;
};

}  // namespace

Task<Result<ResolvedPath>> resolve_path(Metadata& metadata, const Context& context,
                                        const Location& location, lustre::Intent intent) {
  if (location.path.size() >= PATH_MAX) co_return fail_with_errno(ENAMETOOLONG);
  if (location.path.contains('\0')) co_return fail_with_errno(EINVAL, "the path contains a NUL");
  PathWalk walk(metadata, context, location, intent);
  co_return co_await walk.run();
}

}  // namespace ulnet::fs
