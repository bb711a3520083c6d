// The result of one step of a diagnosis.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ulnet::probe {

/// In execution order.
enum class Step : std::uint8_t {
  local_interface,
  route,
  port,
  source_port,
  handshake,
  ping,
  large_send,
  large_receive,
  advertised_nid,
  mgs,
  file_system,
  target,
};

/// `skip` means that the step was not tested, or does not apply.
enum class CheckStatus : std::uint8_t { pass, fail, skip };

struct Finding {
  Step step = Step::local_interface;
  /// The NID, file system name or target that was checked.
  std::string subject;
  CheckStatus status = CheckStatus::pass;
  /// The observed result, or the cause of a failure.
  std::string detail;
  std::string remedy{};
};

using Findings = std::vector<Finding>;

std::string_view get_name(Step step);
std::string_view get_name(CheckStatus status);

/// `message` has the form "CAUSE; REMEDY". `default_remedy` applies if the remedy is absent.
Finding make_failure(Step step, std::string subject, std::string_view message,
                     std::string_view default_remedy);

}  // namespace ulnet::probe
