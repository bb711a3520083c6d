#include "drivers/o2ib/verbs/registration_cache.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <ulnet/buffer_pool.hpp>
#include <ulnet/buffers.hpp>

#include "runtime/slabs.hpp"

namespace ulnet::o2ib {
namespace {

/// Registration touches every page, so a large slab is registered in chunks that overlap by one
/// maximum payload.
constexpr std::size_t chunk_bytes = std::size_t{8} << 20U;
/// Bounds the cache: chunks are few, but a peer can choose any number of exact ranges.
constexpr std::size_t max_exact_registrations = 1024;

struct CacheRegistry {
  std::mutex mutex;
  base::List<RegistrationCache> caches;
};

CacheRegistry& get_cache_registry() {
  // Never destroyed, because a node may be a static object.
  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
  static CacheRegistry& registry = *new CacheRegistry;
  return registry;
}

std::span<std::byte> find_chunk(std::span<std::byte> bytes) {
  const auto slab = runtime::find_slab(bytes);
  if (slab.empty()) return {};
  const auto start =
      static_cast<std::size_t>(bytes.data() - slab.data()) / chunk_bytes * chunk_bytes;
  return slab.subspan(start, std::min(slab.size() - start, chunk_bytes + max_payload_bytes));
}

Registration try_register(ibv_pd& domain, std::span<std::byte> bytes, unsigned access) {
  ibv_mr* const region = ibv_reg_mr(&domain, bytes.data(), bytes.size(), access);
  if (region == nullptr) return nullptr;
  return {region, Destroy<ibv_dereg_mr>(), std::pmr::polymorphic_allocator<>(&buffer_pool())};
}

}  // namespace

RegistrationCache::RegistrationCache(ibv_pd& domain, unsigned pooled_access)
    : domain_(domain), pooled_access_(pooled_access) {
  const std::lock_guard lock(get_cache_registry().mutex);
  get_cache_registry().caches.push_back(*this);
}

RegistrationCache::~RegistrationCache() {
  const std::lock_guard lock(get_cache_registry().mutex);
  unlink();
}

std::size_t RegistrationCache::evict_unused() {
  const std::lock_guard lock(mutex_);
  return erase_if(entries_, [](const auto& entry) { return entry.second.use_count() == 1; });
}

bool RegistrationCache::evict_unused_globally() {
  const std::lock_guard lock(get_cache_registry().mutex);
  std::size_t evicted_count = 0;
  for (RegistrationCache& cache : get_cache_registry().caches) {
    evicted_count += cache.evict_unused();
  }
  errno = ENOMEM;
  return evicted_count > 0;
}

Registration RegistrationCache::register_memory(std::span<std::byte> bytes, unsigned access,
                                                base::Counter& registrations) {
  Registration registration = try_register(domain_, bytes, access);
  if (!registration && errno == ENOMEM && evict_unused_globally()) {
    registration = try_register(domain_, bytes, access);
  }
  if (registration) registrations.add();
  return registration;
}

Registration RegistrationCache::get_or_register(std::span<std::byte> bytes, Coverage coverage,
                                                base::Counter& registrations) {
  auto chunk = find_chunk(bytes);
  if (chunk.empty()) return nullptr;
  if (coverage == Coverage::exact) chunk = bytes;
  const std::pair<const std::byte*, std::size_t> key(chunk.data(), chunk.size());
  {
    const std::lock_guard lock(mutex_);
    if (const auto entry = entries_.find(key); entry != entries_.end()) return entry->second;
  }
  if (coverage == Coverage::exact && ++exact_registration_count_ % max_exact_registrations == 0) {
    evict_unused();
  }
  // A chunk larger than a quarter of RLIMIT_MEMLOCK does not justify evicting other registrations.
  Registration registration = try_register(domain_, chunk, pooled_access_);
  if (registration) {
    registrations.add();
  } else if (chunk.size() <= get_memlock_limit() / 4) {
    registration = register_memory(chunk, pooled_access_, registrations);
  }
  if (!registration) return nullptr;
  const std::lock_guard lock(mutex_);
  return entries_[key] = registration;
}

std::size_t get_memlock_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

Error make_memlock_error(std::string_view operation, int error_number) {
  Error error = make_rdma_error(operation, error_number);
  if ((error_number == ENOMEM || error_number == EPERM) && get_memlock_limit() != RLIM_INFINITY) {
    error.message += std::format("; raise the memory-lock limit of {} KiB with `ulimit -l`",
                                 get_memlock_limit() / 1024);
  }
  return error;
}

Error make_registration_error(std::size_t size, int error_number) {
  return make_memlock_error(std::format("register {} KiB for RDMA", (size + 1023) / 1024),
                            error_number);
}

}  // namespace ulnet::o2ib
