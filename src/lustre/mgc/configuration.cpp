#include "lustre/mgc/configuration.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <memory>
#include <utility>

#include "lustre/mgc/concurrent.hpp"

namespace ulnet::lustre {
namespace {

/// 1 MiB, the size of one LNet message: entries for about 30,000 targets.
constexpr std::uint32_t nid_table_unit_count = 256;
constexpr std::size_t max_nid_table_bytes = std::size_t{64} << 20U;
constexpr std::uint8_t large_nid_bytes = 20;

}  // namespace

Target make_mgs_target(const fs::Address& address) {
  return {.kind = TargetKind::mgs, .uuid = "MGS", .hosts = {address.mgs_nids}};
}

Task<Result<void>> Configuration::open(MgsSession& session) {
  // A mount also continues without the parameter log.
  auto result = co_await run_with_optional(client_log_.open(session), parameter_log_.open(session));
  if (!result && result.error().remote_errno == ENOENT) {
    result.error().message = std::format(
        "the MGS has no file system named {:?}; names are case sensitive, and "
        "`lctl get_param mgs.MGS.filesystems` on the MGS lists them",
        fs_name_);
  }
  co_return result;
}

Task<Result<std::vector<Registration>>> Configuration::read(MgsSession& session) {
  // The table only speeds up connecting, so its errors are ignored. It must follow open(): some
  // Lustre versions create a file system entry when asked for the table of an unknown name.
  std::uint64_t version = next_nid_table_version_;
  std::vector<std::byte> table;
  auto result = co_await run_with_optional(client_log_.read(session), parameter_log_.read(session),
                                           read_nid_table(session, version, table));
  if (!result) co_return fail(std::move(result.error()));
  next_nid_table_version_ = version;
  update_targets();
  co_return apply_nid_table(table, targets_).value_or(std::vector<Registration>());
}

Task<Result<void>> Configuration::read_nid_table(MgsSession& session, std::uint64_t& version,
                                                 std::vector<std::byte>& table) const {
  const rpc::Features& features = session.get_features();
  const bool has_large_nids =
      (features.flags & feature::flags2) != 0 && (features.flags2 & feature2::large_nids) != 0;
  mgs::NidTableRequest request{.name = to_text<64>(fs_name_ + "-cliir"),
                               .nid_bytes = has_large_nids ? large_nid_bytes : std::uint8_t{0},
                               .unit_count = nid_table_unit_count};
  // Uninitialized, because a reply usually touches one page of it.
  const std::size_t capacity = std::size_t{request.unit_count} << request.unit_bits;
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(capacity);  // NOLINT(*-c-arrays)
  const std::span buffer(memory.get(), capacity);
  while (table.size() < max_nid_table_bytes) {
    request.first_version = version;
    const auto part = co_await session.read_nid_table(request, buffer);
    if (!part) co_return fail(part.error());
    if (part->size_bytes == 0 || part->reply.end_version < version) break;
    table.append_range(buffer.first(std::min(part->size_bytes, capacity)));
    version = part->reply.end_version + 1;
    if (part->reply.end_version >= part->reply.last_version) break;
  }
  co_return Result<void>{};
}

RootSquashSettings Configuration::get_root_squash_settings() const {
  RootSquashSettings settings;
  settings.apply_parameters(client_log_.get_log().get_parameters(), fs_name_);
  settings.apply_parameters(parameter_log_.get_log().get_parameters(), fs_name_);
  return settings;
}

void Configuration::update_targets() {
  std::vector<Target> previous_targets =
      std::exchange(targets_, client_log_.get_log().get_targets());
  for (Target& previous : previous_targets) {
    if (Target* const target = find_target(targets_, previous.kind, previous.index)) {
      target->current_host = std::move(previous.current_host);
    }
  }
  for (const std::string& parameter : parameter_log_.get_log().get_parameters()) {
    apply_parameter(parameter, targets_);
  }
}

}  // namespace ulnet::lustre
