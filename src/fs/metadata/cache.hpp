// The memory limit of the metadata caches, and a map whose entries last as long as their locks.
#pragma once

#include <boost/container_hash/hash.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/list.hpp"
#include "lustre/ldlm/lock_namespace.hpp"

namespace ulnet::fs {

class CacheBudget;

class CacheEntry : public lustre::LockOwner, public base::Hook<CacheBudget> {
 public:
  /// Returns the inode bits that the locks of the entry's resource protect against changes.
  [[nodiscard]] std::uint64_t get_protected_bits() const;
  /// Keeps a lock that has `inode_bits` from being the next that the client gives up.
  void touch_lock(std::uint64_t inode_bits) const;

 private:
  friend class CacheBudget;

  /// Destroys the entry, which its budget has just removed.
  virtual void evict() = 0;

  std::size_t size_bytes_ = 0;
};

/// Evicts the least recently used entries of all caches.
class CacheBudget : base::Immovable {
 public:
  explicit CacheBudget(std::size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  /// May evict any entry, including `entry`.
  void add(CacheEntry& entry, std::size_t size_bytes);
  /// Does nothing if `entry` has not been added.
  void remove(CacheEntry& entry);
  void touch(CacheEntry& entry);
  [[nodiscard]] std::size_t get_used_bytes() const { return used_bytes_; }

 private:
  const std::size_t limit_bytes_;
  std::size_t used_bytes_ = 0;
  base::List<CacheEntry, CacheBudget> entries_;
};

/// The inode bit that covers a cached value.
struct Coverage {
  lustre::LockNamespace& locks;
  Fid fid;
  std::uint64_t inode_bit = 0;
};

template <class Key, class Value, class Hash = boost::hash<Key>>
class LockedCache : base::Immovable {
 public:
  explicit LockedCache(CacheBudget& budget) : budget_(budget) {}

  template <class LookupKey>
  std::optional<Value> find(const LookupKey& key) {
    const auto position = entries_.find(key);
    if (position == entries_.end()) return std::nullopt;
    Entry& entry = position->second;
    budget_.touch(entry);
    entry.touch_lock(entry.inode_bit);
    return entry.value;
  }

  /// The client must have held `coverage` ever since `value` was read. `heap_bytes` is the memory
  /// that `key` and `value` own.
  void insert(Key key, Value value, std::size_t heap_bytes, const Coverage& coverage) {
    auto& [stored_key, entry] = *entries_.try_emplace(std::move(key)).first;
    budget_.remove(entry);
    entry.cache = this;
    entry.key = &stored_key;
    entry.value = std::move(value);
    entry.inode_bit = coverage.inode_bit;
    entry.attach(coverage.locks, lustre::to_resource(coverage.fid));
    budget_.add(entry, sizeof(Key) + sizeof(Entry) + heap_bytes);
  }

 private:
  struct Entry final : CacheEntry {
    void on_lock_lost(const lustre::Lock& /*lock*/) override {
      if ((get_protected_bits() & inode_bit) != 0) return;
      cache->budget_.remove(*this);
      evict();
    }
    void evict() override { cache->entries_.erase(cache->entries_.find(*key)); }

    LockedCache* cache = nullptr;
    const Key* key = nullptr;
    std::uint64_t inode_bit = 0;
    Value value{};
  };

  CacheBudget& budget_;
  std::unordered_map<Key, Entry, Hash, std::equal_to<>> entries_;
};

}  // namespace ulnet::fs
