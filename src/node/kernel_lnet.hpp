// The state of kernel LNet on this host, as far as this process can read it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <ulnet/nid.hpp>
#include <ulnet/route.hpp>
#include <vector>

namespace ulnet::node {

class KernelLnet {
 public:
  /// Reads /sys and /proc under `root`.
  explicit KernelLnet(std::filesystem::path root = "/");

  /// The last two mean that the driver of the NID's net is loaded, and that the kernel's NIDs
  /// cannot be read, as for any user but root and in most containers.
  enum class Use : std::uint8_t {
    unused,
    used,
    used_if_listening,  ///< Where nothing listens on the LNet port, the kernel has no NID.
    unknown,
  };
  [[nodiscard]] Use get_use(const Nid& nid) const;
  /// Both return an empty list if this process cannot read the kernel's.
  [[nodiscard]] std::vector<Nid> get_nids() const { return nids_.value_or(std::vector<Nid>()); }
  [[nodiscard]] std::vector<Route> read_routes() const;

 private:
  std::filesystem::path root_;
  std::optional<std::vector<Nid>> nids_;
};

}  // namespace ulnet::node
