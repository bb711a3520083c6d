// An LD_PRELOAD library for ulnet. Blocks each worker in send() or sendmsg() while the file $STALL
// exists.
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string_view>

namespace {

template <class Function>
Function* stall_and_resolve(const char* name) {
  std::array<char, 16> thread_name{};
  prctl(PR_GET_NAME, thread_name.data());
  const char* const path = secure_getenv("STALL");
  const bool is_worker = std::string_view(thread_name.data()).starts_with("ulnet-");
  while (is_worker && path != nullptr && access(path, F_OK) == 0) usleep(10'000);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t send(int socket, const void* bytes, size_t size, int flags) {
  return stall_and_resolve<ssize_t(int, const void*, size_t, int)>("send")(socket, bytes, size,
                                                                           flags);
}

ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  return stall_and_resolve<ssize_t(int, const msghdr*, int)>("sendmsg")(socket, message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
