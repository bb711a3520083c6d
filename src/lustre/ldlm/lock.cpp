#include "lustre/ldlm/lock.hpp"

#include "lustre/ldlm/lock_namespace.hpp"

namespace ulnet::lustre {
namespace {

/// Returns true if `held` excludes every mode that `required` does.
bool is_at_least(LockMode held, LockMode required) {
  using enum LockMode;
  if (held == required || held == exclusive) return true;
  if (required == concurrent_read) return held != null && held != group;
  return held == protected_write && (required == protected_read || required == concurrent_write);
}

}  // namespace

bool Lock::apply_descriptor(const LockDescriptor& descriptor, LockMode mode) {
  const auto scope = LockScope::from_descriptor(descriptor);
  if (!scope || scope->get_type() != scope_.get_type() || !is_valid(mode)) return false;
  scope_ = *scope;
  mode_ = mode;
  return true;
}

bool Lock::supersedes(const Lock& other) const {
  return this != &other && scope_.get_type() == LockType::inode_bits && !is_contended_ &&
         (other.scope_.get_inode_bits() & ~scope_.get_inode_bits()) == 0 &&
         is_at_least(mode_, other.mode_) && (lvb_ || !other.lvb_);
}

LockReference::LockReference(std::shared_ptr<Lock> lock) : lock_(std::move(lock)) {
  if (lock_ && lock_->state_ != Lock::State::lost) lock_->namespace_.pin(*lock_);
}

LockReference::~LockReference() {
  if (lock_ && lock_->state_ != Lock::State::lost) lock_->namespace_.unpin(*lock_);
}

void LockOwner::attach(LockNamespace& locks, const Resource& resource) {
  if (resource_ != nullptr && &resource_->parent == &locks && resource_->name == resource) return;
  detach();
  resource_ = &locks.get_resource(resource);
  resource_->owners.push_back(*this);
}

void LockOwner::detach() {
  if (resource_ == nullptr) return;
  unlink();
  ResourceState& resource = *std::exchange(resource_, nullptr);
  resource.parent.release_if_unowned(resource);
}

template <class Predicate>
LockReference LockOwner::match_if(LockMode mode, const Predicate& is_suitable) const {
  if (resource_ == nullptr) return {};
  for (Lock& lock : resource_->locks) {
    if (!lock.is_contended_ && is_at_least(lock.mode_, mode) && is_suitable(lock.scope_)) {
      return LockReference(lock.shared_from_this());
    }
  }
  return {};
}

LockReference LockOwner::match(LockMode mode, std::uint64_t inode_bits) const {
  return match_if(mode, [inode_bits](const LockScope& scope) {
    return (scope.get_inode_bits() & inode_bits) == inode_bits;
  });
}

LockReference LockOwner::match(LockMode mode, const Extent& extent) const {
  return match_if(
      mode, [&extent](const LockScope& scope) { return scope.get_extent().contains(extent); });
}

std::uint64_t LockOwner::get_inode_bits(LockMode mode) const {
  std::uint64_t inode_bits = 0;
  for (const Lock& lock : get_locks()) {
    if (is_at_least(lock.mode_, mode)) inode_bits |= lock.scope_.get_inode_bits();
  }
  return inode_bits;
}

const base::List<Lock, ResourceState>& LockOwner::get_locks() const {
  static const base::List<Lock, ResourceState> no_locks;
  return resource_ != nullptr ? resource_->locks : no_locks;
}

}  // namespace ulnet::lustre
