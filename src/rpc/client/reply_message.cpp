#include "rpc/client/reply_message.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include "base/text.hpp"

namespace ulnet::rpc {

Error make_remote_error(const Body& reply, const Received& buffers) {
  // Linux's MAX_ERRNO.
  constexpr std::int64_t max_errno = 4095;
  const auto error_number = static_cast<int>(std::min(-std::int64_t{reply.status}, max_errno));
  std::string text = std::generic_category().message(error_number);
  // A kernel server's error reply may have buffers too, but none that holds a message.
  const auto reason = detail::decode<std::string_view>(buffers);
  if (reply.type == MessageType::error && reason && !reason->empty() &&
      base::to_printable(*reason) == *reason) {
    text = *reason;
  }
  return {.code = Errc::remote, .message = std::move(text), .remote_errno = error_number};
}

}  // namespace ulnet::rpc
