#include "fs/metadata/cache.hpp"

#include "lustre/mdc/mdt_client.hpp"

namespace ulnet::fs {

std::uint64_t CacheEntry::get_protected_bits() const {
  std::uint64_t bits = 0;
  for (const lustre::Lock& lock : get_locks()) bits |= lustre::get_protected_bits(lock);
  return bits;
}

void CacheEntry::touch_lock(std::uint64_t inode_bits) const {
  std::ignore = match(lustre::LockMode::concurrent_read, inode_bits);
}

void CacheBudget::add(CacheEntry& entry, std::size_t size_bytes) {
  entry.size_bytes_ = size_bytes;
  used_bytes_ += size_bytes;
  entries_.push_back(entry);
  while (used_bytes_ > limit_bytes_) {
    CacheEntry& oldest = entries_.front();
    remove(oldest);
    oldest.evict();
  }
}

void CacheBudget::remove(CacheEntry& entry) {
  used_bytes_ -= std::exchange(entry.size_bytes_, 0);
  entry.base::Hook<CacheBudget>::unlink();
}

void CacheBudget::touch(CacheEntry& entry) {
  entries_.splice(entries_.end(), entries_, entries_.iterator_to(entry));
}

}  // namespace ulnet::fs
