#include "probe/finding.hpp"

#include <array>
#include <utility>

namespace ulnet::probe {

std::string_view get_name(Step step) {
  constexpr std::array<std::string_view, 12> names{
      "local interface", "route",         "port",           "source port", "handshake",   "ping",
      "large send",      "large receive", "advertised NID", "MGS",         "file system", "target"};
  return names.at(std::to_underlying(step));
}

std::string_view get_name(CheckStatus status) {
  constexpr std::array<std::string_view, 3> names{"pass", "fail", "skip"};
  return names.at(std::to_underlying(status));
}

Finding make_failure(Step step, std::string subject, std::string_view message,
                     std::string_view default_remedy) {
  const std::size_t end = message.find("; ");
  return {.step = step,
          .subject = std::move(subject),
          .status = CheckStatus::fail,
          .detail = std::string(message.substr(0, end)),
          .remedy = std::string(end == std::string_view::npos ? default_remedy
                                                              : message.substr(end + 2))};
}

}  // namespace ulnet::probe
