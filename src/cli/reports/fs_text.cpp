#include "cli/reports/fs_text.hpp"

#include <array>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"

namespace ulnet::cli {
namespace {

using lustre::TargetKind;
using lustre::TargetReport;

/// Uses Lustre's syntax: commas between one server's NIDs, and colons between servers.
std::string format_hosts(std::span<const lustre::Host> hosts) {
  std::string text;
  for (const lustre::Host& host : hosts) {
    text += std::format("{}{}", text.empty() ? "" : ":", base::join(host, ","));
  }
  return text;
}

std::string format_health(const TargetReport& report) {
  const std::string_view health = get_health_name(report.health);
  if (!report.error) return std::string(health);
  const Error& error = *report.error;
  if (error.code == Errc::cancelled) return "interrupted";
  return std::format("{}: {}: {}", health, error.peer, error.message);
}

std::string format_amount(std::uint64_t amount, DfStyle style) {
  if (!style.human_readable) return std::format("{:11}", style.inodes ? amount : amount / 1024);
  auto scaled = static_cast<double>(amount);
  std::size_t exponent = 0;
  for (; scaled > 1024; ++exponent) scaled /= 1024;
  if (exponent == 0) return std::format("{:11}", amount);
  return std::format("{:10.1f}{}", scaled, std::string_view("KMGTPE")[exponent - 1]);
}

std::string format_df_row(std::string_view name, const lustre::Capacity& capacity,
                          std::string_view mount_point, DfStyle style) {
  const lustre::Space& space = style.inodes ? capacity.inodes : capacity.bytes;
  return std::format("{:20} {} {} {} {:3}% {}\n", name, format_amount(space.total, style),
                     format_amount(space.used, style), format_amount(space.available, style),
                     space.get_percent_used(), mount_point);
}

}  // namespace

std::string format_state_flags(const lustre::Statfs& usage) {
  constexpr std::array<std::pair<std::uint32_t, char>, 5> flags{
      {{0x1, 'D'}, {0x2, 'R'}, {0x4, 'N'}, {0x20, 'S'}, {0x40, 'I'}}};
  std::string text;
  for (const auto& [bit, flag] : flags) {
    if ((usage.state & bit) != 0) text += flag;
  }
  return text;
}

std::string format_targets(std::span<const TargetReport> reports) {
  std::string text = std::format("{:22} {:4} {:>5}  {}\n", "UUID", "Type", "Index", "NIDs");
  for (const TargetReport& report : reports) {
    const lustre::Target& target = report.target;
    if (target.kind == TargetKind::mgs) continue;
    text += std::format("{:22} {:4} {:5}  {}", target.uuid, get_kind_name(target.kind),
                        target.index, format_hosts(target.hosts));
    const bool is_only_host =
        target.hosts.size() == 1 && target.hosts.front() == target.current_host;
    if (!target.current_host.empty() && !is_only_host) {
      text += std::format(" (last on {})", base::join(target.current_host, ","));
    }
    text += target.active ? "\n" : " (inactive)\n";
  }
  return text;
}

std::string format_df(std::span<const TargetReport> reports, std::string_view mounted_on,
                      DfStyle style) {
  using Titles = std::array<std::string_view, 4>;
  const Titles titles = style.inodes ? Titles{"Inodes", "IUsed", "IFree", "IUse%"}
                                     : Titles{style.human_readable ? "bytes" : "1K-blocks", "Used",
                                              "Available", "Use%"};
  std::string text = std::format("{:20} {:>11} {:>11} {:>11} {} Mounted on\n", "UUID", titles[0],
                                 titles[1], titles[2], titles[3]);
  for (const TargetReport& report : reports) {
    const lustre::Target& target = report.target;
    if (target.kind == TargetKind::mgs) continue;
    if (!report.usage) {
      text += std::format("{:20}: {}\n", target.uuid,
                          target.active ? format_health(report) : "inactive device");
      continue;
    }
    const std::string flags = format_state_flags(*report.usage);
    const std::string mount_point =
        std::format("{}[{}:{}]{}{}", mounted_on, get_kind_name(target.kind), target.index,
                    flags.empty() ? "" : " ", flags);
    text += format_df_row(target.uuid, get_capacity(*report.usage), mount_point, style);
  }
  return std::format(
      "{}\n{}\n", text,
      format_df_row("filesystem_summary:", get_total_capacity(reports), mounted_on, style));
}

std::string format_check(std::span<const TargetReport> reports) {
  std::string text;
  for (const TargetReport& report : reports) {
    text += std::format("{} {}.\n", report.target.get_name(), format_health(report));
  }
  return text;
}

}  // namespace ulnet::cli
