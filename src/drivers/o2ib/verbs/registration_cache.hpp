// Memory registrations in one protection domain.
//
// Registrations of buffer_pool() memory are cached, because that memory is never unmapped. They
// grant no remote access. All registrations count against RLIMIT_MEMLOCK; when the process reaches
// that limit, every cache evicts its unused entries.
#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "base/counter.hpp"
#include "base/immovable.hpp"
#include "base/list.hpp"
#include "drivers/o2ib/verbs/handles.hpp"

namespace ulnet::o2ib {

/// Keeps memory registered. Any thread may release it.
using Registration = std::shared_ptr<ibv_mr>;

class RegistrationCache : public base::Hook<>, base::Immovable {
 public:
  /// Whether a cached registration may extend beyond the requested bytes.
  enum class Coverage : std::uint8_t { at_least, exact };

  /// `pooled_access` holds the access flags of cached registrations.
  RegistrationCache(ibv_pd& domain, unsigned pooled_access);
  ~RegistrationCache();

  /// Registers exactly `bytes`, without caching. Returns null and sets errno on failure.
  Registration register_memory(std::span<std::byte> bytes, unsigned access,
                               base::Counter& registrations);
  /// Returns a cached registration that covers `bytes`, or null if `bytes` is not pooled memory or
  /// cannot be registered.
  Registration get_or_register(std::span<std::byte> bytes, Coverage coverage,
                               base::Counter& registrations);
  /// Evicts the unused entries of every cache in the process. Returns true if there were any.
  static bool evict_unused_globally();

 private:
  std::size_t evict_unused();

  ibv_pd& domain_;
  unsigned pooled_access_;
  /// Other threads lock it only in evict_unused_globally().
  std::mutex mutex_;
  boost::unordered_flat_map<std::pair<const std::byte*, std::size_t>, Registration> entries_;
  std::size_t exact_registration_count_ = 0;
};

/// While an instance exists, transfers register no more memory, so that a new connection gets the
/// lockable memory that they release.
class MemlockPriority : base::Immovable {
 public:
  MemlockPriority() { ++count_; }
  ~MemlockPriority() { --count_; }
  static bool is_active() { return count_.load(std::memory_order_relaxed) > 0; }

 private:
  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): the limit is per process.
  static inline std::atomic<std::size_t> count_{0};
};

/// Returns RLIMIT_MEMLOCK in bytes. It does not apply to a process with CAP_IPC_LOCK.
std::size_t get_memlock_limit();

/// Like make_rdma_error(), for a call that locks memory.
Error make_memlock_error(std::string_view operation, int error_number = errno);
Error make_registration_error(std::size_t size, int error_number = errno);

}  // namespace ulnet::o2ib
