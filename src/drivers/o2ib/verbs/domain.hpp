// The protection domain, completion channel and registration cache that one worker's connections on
// one device share. It is destroyed with the last of those connections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "drivers/o2ib/verbs/handles.hpp"
#include "drivers/o2ib/verbs/registration_cache.hpp"
#include "runtime/loop.hpp"

namespace ulnet::o2ib {

struct Capabilities {
  static Result<Capabilities> query(ibv_context& device);

  /// The limit for both the send queue and the receive queue, such that one completion queue holds
  /// both.
  std::size_t max_queue_entries = 0;
  bool has_memory_windows = false;
  /// Soft-RoCE checks a write against the bounds of the memory region, not those of the window.
  bool checks_window_bounds = true;
  bool is_iwarp = false;
};

class Domain final : private runtime::Watcher {
 public:
  /// The `cq_context` of a completion queue.
  class CompletionHandler : public base::Polymorphic {
   public:
    virtual void on_completion_event() = 0;
  };
  using CompletionQueue = Handle<ibv_cq, ibv_destroy_cq>;

  static Result<std::shared_ptr<Domain>> create(runtime::Loop& loop, std::size_t worker_index,
                                                ibv_context& device, bool use_windows);

  /// Returns null and sets errno on failure.
  CompletionQueue create_completion_queue(std::size_t entry_count, CompletionHandler& handler);

  [[nodiscard]] ibv_pd& get_protection_domain() const { return *protection_domain_; }
  [[nodiscard]] RegistrationCache& get_registration_cache() { return registration_cache_; }

  runtime::Loop& loop;
  const Capabilities capabilities;

 private:
  using ProtectionDomain = Handle<ibv_pd, ibv_dealloc_pd>;
  using CompletionChannel = Handle<ibv_comp_channel, ibv_destroy_comp_channel>;

  Domain(runtime::Loop& worker_loop, std::size_t worker_index,
         const Capabilities& device_capabilities, ProtectionDomain protection_domain,
         CompletionChannel channel);
  void on_ready(std::uint32_t events) override;

  int completion_vector_;
  ProtectionDomain protection_domain_;
  RegistrationCache registration_cache_;
  CompletionChannel completion_channel_;
  runtime::Watch watch_{loop, *this};
};

}  // namespace ulnet::o2ib
