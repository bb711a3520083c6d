#include "two_processes.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "cli/program/flags.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::bench {
namespace {

std::vector<std::size_t> get_allowed_cores() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

}  // namespace

void pin_to_core(std::size_t index) {
  static const std::vector<std::size_t> cores = get_allowed_cores();
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cores[index % cores.size()], &set);
  sched_setaffinity(0, sizeof set, &set);
}

Result<Measurement> run_in_two_processes(
    const std::function<Result<void>(const ServeCallback&)>& target,
    const std::function<Result<Measurement>()>& initiator) {
  std::array<int, 2> descriptors{};
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, descriptors.data()) == 0 ? fork() : -1;
  if (child < 0) {
    return fail(Errc::system, "cannot start the target process: " + runtime::describe_errno());
  }
  close(descriptors[child == 0 ? 0 : 1]);
  runtime::Descriptor control_socket(descriptors[child == 0 ? 1 : 0]);
  pin_to_core(child == 0 ? 1 : 0);

  char byte = 0;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto result = target([&] {
      send(control_socket.get(), &byte, 1, MSG_NOSIGNAL);
      recv(control_socket.get(), &byte, 1, 0);
    });
    std::_Exit(result ? 0 : static_cast<int>(cli::report_error(result.error())));
  }

  const auto target_error = fail(Errc::remote, "the target process failed");
  auto measurement = recv(control_socket.get(), &byte, 1, 0) == 1 ? initiator() : target_error;
  control_socket = {};
  if (!measurement) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  return measurement && status != 0 ? target_error : measurement;
}

}  // namespace ulnet::bench
