// Who makes a call, and what interrupts it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <ulnet/error.hpp>
#include <vector>

namespace ulnet::fs {

/// A user's identity. Servers believe it, so it must come from the kernel and never from a flag or
/// the environment. There is no default, because zeros mean root. Cheap to copy.
class Credentials {
 public:
  /// `capabilities` has bit N set for capability number N, such as CAP_DAC_OVERRIDE. They, and not
  /// uid 0, bypass permission checks.
  Credentials(std::uint32_t uid, std::uint32_t gid, std::vector<std::uint32_t> groups,
              std::uint64_t capabilities);

  /// Returns the identity of the calling process. Capabilities in a user namespace count as none.
  static Result<Credentials> get_current();

  [[nodiscard]] std::uint32_t get_uid() const { return identity_->uid; }
  [[nodiscard]] std::uint32_t get_gid() const { return identity_->gid; }
  /// The supplementary groups, sorted.
  [[nodiscard]] std::span<const std::uint32_t> get_groups() const { return identity_->groups; }
  [[nodiscard]] std::uint64_t get_capabilities() const { return identity_->capabilities; }
  [[nodiscard]] bool is_in_group(std::uint32_t gid) const;
  [[nodiscard]] bool has_capability(unsigned capability) const {
    return ((identity_->capabilities >> capability) & 1U) != 0;
  }

 private:
  struct Identity {
    std::uint32_t uid;
    std::uint32_t gid;
    std::vector<std::uint32_t> groups;
    std::uint64_t capabilities;
  };

  std::shared_ptr<const Identity> identity_;
};

/// The first parameter of every call.
struct Context {
  Credentials credentials;
  /// Interrupts any wait for a server, from any thread. The error names the target.
  std::stop_token stop{};
};

}  // namespace ulnet::fs
