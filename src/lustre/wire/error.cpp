#include <system_error>
#include <ulnet/fs/error.hpp>

namespace ulnet::fs {

std::unexpected<Error> fail_with_errno(int error_number, std::string message) {
  if (message.empty()) message = std::generic_category().message(error_number);
  return fail(
      {.code = Errc::file_system, .message = std::move(message), .remote_errno = error_number});
}

}  // namespace ulnet::fs
