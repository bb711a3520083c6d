// On whose behalf a request is sent to an MDT.
#pragma once

#include <cstdint>
#include <stop_token>
#include <ulnet/fs/context.hpp>

#include "lustre/target/target_client.hpp"
#include "lustre/wire/mdt.hpp"

namespace ulnet::lustre {

struct Caller {
  /// `group` is the supplementary group that the request depends on. An MDT without an identity
  /// upcall knows no other.
  explicit Caller(const fs::Context& context, std::uint32_t group = no_group)
      : identity{.uid = context.credentials.get_uid(),
                 .gid = context.credentials.get_gid(),
                 .capabilities = static_cast<std::uint32_t>(context.credentials.get_capabilities()),
                 .groups = {group, no_group}},
        stop(context.stop) {}

  [[nodiscard]] CallOptions make_call_options() const {
    return {.stop = stop, .user = UserIds{.uid = identity.uid, .gid = identity.gid}};
  }

  Identity identity;
  std::stop_token stop;
};

}  // namespace ulnet::lustre
