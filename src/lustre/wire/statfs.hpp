// The capacity and state of an MDT or OST.
#pragma once

#include <cstdint>
#include <tuple>
#include <ulnet/rpc/method.hpp>

#include "lustre/wire/connect.hpp"

namespace ulnet::lustre {

/// `obd_statfs`.
struct Statfs {
  std::uint64_t blocks = 0;
  std::uint64_t free_blocks = 0;
  /// `free_blocks` minus the reserved blocks.
  std::uint64_t available_blocks = 0;
  std::uint64_t inodes = 0;
  std::uint64_t free_inodes = 0;
  std::uint32_t block_bytes = 0;
  std::uint32_t state = 0;
  std::uint32_t max_name_bytes = 0;
  std::uint64_t max_object_bytes = 0;

  auto fields() {
    return std::tie(padding<8>, blocks, free_blocks, available_blocks, inodes, free_inodes,
                    padding<40>, block_bytes, max_name_bytes, max_object_bytes, state, padding<36>);
  }
};
static_assert(packed_bytes<Statfs> == 144);

using StatfsMethod = rpc::Method<rpc::Nothing, Statfs>;

namespace mdt {
inline constexpr StatfsMethod statfs{
    .opcode = 41, .repeatable = true, .version = method_version::mdt};
}
namespace ost {
inline constexpr StatfsMethod statfs{
    .opcode = 13, .repeatable = true, .portal = 7, .version = method_version::ost};
}

}  // namespace ulnet::lustre
