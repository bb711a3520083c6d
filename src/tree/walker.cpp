#include "tree/walker.hpp"

#include <utility>

#include "tree/traversal.hpp"

namespace ulnet::tree {

fs::Location Entry::get_location() const {
  return (depth == 0 ? fs::Location(fid) : fs::Location(parent, name)).without_following();
}

Walker::Walker(fs::FileSystem& file_system, fs::Context context, std::vector<Root> roots,
               Options options)
    : traversal_(std::make_unique<Traversal>(file_system, std::move(context), std::move(roots),
                                             std::move(options))) {}

Walker::~Walker() {
  if (traversal_->is_running()) std::ignore = close().wait();
}

fs::Operation<std::vector<Entry>> Walker::read() {
  return {traversal_->get_worker(), traversal_->read()};
}

fs::Operation<void> Walker::close() { return {traversal_->get_worker(), traversal_->close()}; }

const std::string& PathTracker::update(const Entry& entry) {
  if (entry.event == Event::leave) {
    path_.resize(lengths_[entry.depth]);
    return path_;
  }
  lengths_.resize(entry.depth);
  path_.resize(lengths_.empty() ? 0 : lengths_.back());
  if (!path_.empty() && path_.back() != '/') path_ += '/';
  path_ += entry.name;
  lengths_.push_back(path_.size());
  return path_;
}

}  // namespace ulnet::tree
