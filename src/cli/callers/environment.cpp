#include "cli/callers/environment.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <ulnet/fs/context.hpp>

namespace ulnet::cli {
namespace {

constexpr std::uint32_t default_terminal_width = 80;

std::string read_time_zone_name() {
  const char* const variable = secure_getenv("TZ");
  std::error_code ignored;
  std::string name = variable != nullptr
                         ? variable
                         : std::filesystem::read_symlink("/etc/localtime", ignored).string();
  constexpr std::string_view database_directory = "zoneinfo/";
  if (const auto index = name.find(database_directory); index != std::string::npos) {
    return name.substr(index + database_directory.size());
  }
  return name.starts_with(':') ? name.substr(1) : name;
}

}  // namespace

std::uint32_t read_terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col != 0 ? size.ws_col : default_terminal_width;
}

TimeZone::TimeZone(const Environment& environment) : fixed_offset_(environment.utc_offset_seconds) {
  try {
    zone_ = std::chrono::locate_zone(text_of(environment.time_zone));
  } catch (const std::runtime_error&) {
    zone_ = nullptr;
  }
}

std::tm TimeZone::to_local_time(std::chrono::sys_seconds time) const {
  using std::chrono::sys_days;
  using std::chrono::year;
  // A server can report any time, and the database covers only the years of std::chrono::year.
  const std::chrono::sys_seconds earliest = sys_days(year(1) / 1 / 1);
  const std::chrono::sys_seconds latest = sys_days(year(9999) / 1 / 1);
  const std::chrono::seconds offset =
      zone_ != nullptr ? zone_->get_info(std::clamp(time, earliest, latest)).offset : fixed_offset_;
  std::time_t seconds = 0;
  std::tm result{};
  if (!__builtin_add_overflow(time.time_since_epoch().count(), offset.count(), &seconds)) {
    gmtime_r(&seconds, &result);
  }
  result.tm_gmtoff = offset.count();
  return result;
}

Environment Environment::read_current(std::uint32_t current_umask) {
  const std::time_t now = std::time(nullptr);
  std::tm local_time{};
  localtime_r(&now, &local_time);
  return {
      .terminal_width = read_terminal_width(),
      .umask = current_umask,
      .capabilities =
          fs::Credentials::get_current().transform(&fs::Credentials::get_capabilities).value_or(0),
      .time_zone = to_text<128>(read_time_zone_name()),
      .utc_offset_seconds = static_cast<std::int32_t>(local_time.tm_gmtoff)};
}

}  // namespace ulnet::cli
