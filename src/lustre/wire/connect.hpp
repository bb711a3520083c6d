// Each kind of target's portals, and the features that are negotiated with it.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <ulnet/rpc/method.hpp>
#include <vector>

#include "lustre/wire/checksum.hpp"

namespace ulnet::lustre {

/// `OBD_CONNECT_*`, for rpc::Features::flags.
namespace feature {
inline constexpr std::uint64_t read_only = 0x1;
inline constexpr std::uint64_t index = 0x2;
inline constexpr std::uint64_t server_lock = 0x10;
inline constexpr std::uint64_t version = 0x20;
inline constexpr std::uint64_t acl = 0x80;
inline constexpr std::uint64_t xattr = 0x100;
inline constexpr std::uint64_t large_acl = 0x200;
inline constexpr std::uint64_t inode_bits = 0x1000;
inline constexpr std::uint64_t getattr_by_fid = 0x4000;     ///< ATTRFID
inline constexpr std::uint64_t no_device_handles = 0x8000;  ///< NODEVOH
inline constexpr std::uint64_t max_io_size = 0x40000;       ///< BRW_SIZE
inline constexpr std::uint64_t early_cancel = 0x400000;     ///< CANCELSET
inline constexpr std::uint64_t checksums = 0x20000000;
inline constexpr std::uint64_t fids = 0x40000000;
inline constexpr std::uint64_t version_based_recovery = 0x80000000;
inline constexpr std::uint64_t pools = 0x100000000;            ///< LOV_V3
inline constexpr std::uint64_t max_layout_size = 0x800000000;  ///< MAX_EASIZE
inline constexpr std::uint64_t layout_lock = 0x2000000000;
inline constexpr std::uint64_t hash_64_bit = 0x4000000000;
inline constexpr std::uint64_t max_object_size = 0x8000000000;  ///< MAXBYTES
/// If one client lacks this flag, the MGS disables imperative recovery for all clients.
inline constexpr std::uint64_t imperative_recovery = 0x10000000000;
inline constexpr std::uint64_t job_statistics = 0x20000000000;
inline constexpr std::uint64_t umask = 0x40000000000;
inline constexpr std::uint64_t in_progress = 0x80000000000;
/// Also tells an MDT the page size, without which it logs an error for some opens of DoM files.
inline constexpr std::uint64_t grant_parameters = 0x100000000000;
inline constexpr std::uint64_t lvb_type = 0x400000000000;
/// An MDT or OST gives such a client no `last_rcvd` slot, and admits it during recovery without
/// starting the recovery timer.
inline constexpr std::uint64_t lightweight = 0x1000000000000;
inline constexpr std::uint64_t short_io = 0x2000000000000;
inline constexpr std::uint64_t stripe_disposition = 0x10000000000000;  ///< DISP_STRIPE
inline constexpr std::uint64_t open_by_fid = 0x20000000000000;
inline constexpr std::uint64_t multiple_modifying_rpcs = 0x200000000000000;
inline constexpr std::uint64_t striped_directories = 0x400000000000000;
inline constexpr std::uint64_t subtree = 0x800000000000000;
inline constexpr std::uint64_t flags2 = 0x8000000000000000;
}  // namespace feature

/// `OBD_CONNECT2_*`, for rpc::Features::flags2.
namespace feature2 {
inline constexpr std::uint64_t directory_migration = 0x4;
inline constexpr std::uint64_t overstriping = 0x10;
inline constexpr std::uint64_t mirrors = 0x20;     ///< FLR
inline constexpr std::uint64_t lazy_size = 0x800;  ///< LSOM
inline constexpr std::uint64_t crush = 0x2000;
inline constexpr std::uint64_t seek = 0x40000;
/// A glimpse of data on an MDT needs no intent buffer, and returns an Lvb.
inline constexpr std::uint64_t dom_lvb = 0x80000;
/// If one client lacks this flag, the MDT changes how all new directories are striped.
inline constexpr std::uint64_t implicit_inheritance = 0x20000000;
inline constexpr std::uint64_t large_nids = 0x100000000;
}  // namespace feature2

/// The Lustre version that ulnet reports. Servers enforce versions only between servers.
inline constexpr std::uint32_t client_version = 0x02110000;

/// The unit of extent locks, bulk data and directory pages, whatever the host's page size.
inline constexpr std::uint32_t page_bytes = 4096;

/// `LUSTRE_*_VERSION`, for rpc::Method::version.
namespace method_version {
inline constexpr std::uint16_t mdt = 2;
inline constexpr std::uint16_t ost = 3;
inline constexpr std::uint16_t lock = 4;
}  // namespace method_version

/// OBD_PING with an extra buffer, which servers ignore.
inline constexpr rpc::Method<std::vector<std::byte>, rpc::Nothing> padded_ping{
    .opcode = rpc::ping.opcode, .repeatable = true, .version = rpc::ping.version};

namespace mdt {
inline constexpr rpc::Protocol protocol{.request_portal = 12,
                                        .reply_portal = 10,
                                        .bulk_portal = 14,
                                        .max_request_bytes = 16384,
                                        .connect_opcode = 38,
                                        .disconnect_opcode = 39};
/// For a connection that only asks for a target's status.
inline constexpr rpc::Features status_features{.flags = feature::read_only | feature::inode_bits |
                                                        feature::fids | feature::lightweight |
                                                        feature::flags2,
                                               .flags2 = feature2::implicit_inheritance,
                                               .version = client_version,
                                               .lock_bits = 0x7f};
/// What the file system client offers.
inline constexpr rpc::Features client_features{
    .flags = feature::server_lock | feature::version | feature::acl | feature::xattr |
             feature::large_acl | feature::inode_bits | feature::getattr_by_fid |
             feature::no_device_handles | feature::max_io_size | feature::early_cancel |
             feature::checksums | feature::fids | feature::version_based_recovery | feature::pools |
             feature::max_layout_size | feature::layout_lock | feature::hash_64_bit |
             feature::job_statistics | feature::umask | feature::in_progress | feature::lvb_type |
             feature::short_io | feature::stripe_disposition | feature::open_by_fid |
             feature::multiple_modifying_rpcs | feature::striped_directories | feature::subtree |
             feature::grant_parameters | feature::flags2,
    .flags2 = feature2::directory_migration | feature2::overstriping | feature2::mirrors |
              feature2::lazy_size | feature2::crush | feature2::seek |
              feature2::implicit_inheritance,
    .version = client_version,
    .max_io_bytes = 1U << 20U,
    .lock_bits = 0x7f,
    .grant_block_bits = std::countr_zero(page_bytes),
    .checksum_types = supported_checksum_types};
}  // namespace mdt

namespace ost {
inline constexpr rpc::Protocol protocol{.request_portal = 28,
                                        .reply_portal = 4,
                                        .bulk_portal = 8,
                                        .max_request_bytes = 16384,
                                        .connect_opcode = 8,
                                        .disconnect_opcode = 9};
inline constexpr rpc::Features status_features{.flags = feature::fids | feature::lightweight,
                                               .version = client_version};
/// The caller adds the OST's index.
inline constexpr rpc::Features client_features{
    .flags = feature::index | feature::server_lock | feature::version | feature::max_io_size |
             feature::early_cancel | feature::checksums | feature::fids |
             feature::version_based_recovery | feature::layout_lock | feature::max_object_size |
             feature::job_statistics | feature::in_progress | feature::lvb_type |
             feature::short_io | feature::flags2,
    .flags2 = feature2::seek,
    .version = client_version,
    .max_io_bytes = 16U << 20U,
    .checksum_types = supported_checksum_types};
}  // namespace ost

namespace mgs {
inline constexpr rpc::Protocol protocol{.request_portal = 26,
                                        .reply_portal = 25,
                                        .bulk_portal = 33,
                                        .max_request_bytes = 7168,
                                        .connect_opcode = 250,
                                        .disconnect_opcode = 251,
                                        .role = 3};
inline constexpr rpc::Features features{.flags = feature::imperative_recovery | feature::flags2,
                                        .flags2 = feature2::large_nids,
                                        .version = client_version};
}  // namespace mgs

}  // namespace ulnet::lustre
