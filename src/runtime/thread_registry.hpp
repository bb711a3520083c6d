// The process-wide registry of watched threads.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <ulnet/watched_thread.hpp>

namespace ulnet::runtime {

struct RegisteredThread {
  pid_t id;
  std::string name;
  detail::Heartbeat* heartbeat;
};

/// Calls `visit` on each registered thread, with the registry locked.
void for_each_watched_thread(const std::function<void(const RegisteredThread&)>& visit);

}  // namespace ulnet::runtime
