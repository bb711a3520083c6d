#include "routing/testbed.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <format>
#include <fstream>
#include <future>
#include <optional>
#include <ulnet/format.hpp>

namespace ulnet::testbed {
namespace {

using runtime::Descriptor;

void check_syscall(bool succeeded, const char* operation) {
  if (!succeeded) {
    throw std::runtime_error(std::format("cannot {}: {}", operation, runtime::describe_errno()));
  }
}

Descriptor open_current_namespace() {
  return Descriptor(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
}

}  // namespace

bool enter_user_namespace(char** argv) {
  // Root also enters a new namespace, so that no test host can be connected to a real network by
  // mistake.
  if (unshare(CLONE_NEWNET) == 0) return true;
  if (ChildProcess("unshare -Urn true").wait() != 0) return false;
  std::array<std::string, 3> command{"unshare", "-Urn",
                                     std::filesystem::canonical("/proc/self/exe")};
  std::vector<char*> arguments{command[0].data(), command[1].data(), command[2].data()};
  while (arguments.back() != nullptr) arguments.push_back(*++argv);
  execvp(arguments.front(), arguments.data());
  return false;
}

void wait_until(const std::function<bool()>& condition, std::string_view description) {
  const Instant deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(std::format("timed out after 60 s waiting until {}", description));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

ChildProcess::ChildProcess(const std::string& command_line) {
  std::array<int, 2> descriptors{};
  check_syscall(pipe2(descriptors.data(), O_CLOEXEC) == 0, "create a pipe");
  const Descriptor write_end(descriptors[1]);
  output_.reset(fdopen(descriptors[0], "r"));
  const std::string script = "PATH=$PATH:/usr/sbin:/sbin; " + command_line;
  pid_ = fork();  // NOLINT(cppcoreguidelines-prefer-member-initializer): the pipe comes first.
  check_syscall(pid_ >= 0, "fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(write_end.get(), STDOUT_FILENO);
  execl("/bin/sh", "sh", "-ec", script.c_str(), nullptr);
  _exit(127);
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  send_signal(SIGKILL);
  wait();
}

std::string ChildProcess::read_until(std::string_view text) {
  std::array<char, 1024> line{};
  while (std::fgets(line.data(), line.size(), output_.get()) != nullptr) {
    if (std::string_view(line.data()).contains(text)) return line.data();
  }
  throw std::runtime_error(
      std::format("process {} closed its output without printing {:?}", pid_, text));
}

void ChildProcess::send_signal(int signal_number) const {
  if (pid_ != 0) kill(pid_, signal_number);
}

int ChildProcess::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

Duration ChildProcess::get_cpu_time() const {
  clockid_t clock{};
  timespec time{};
  check_syscall(clock_getcpuclockid(pid_, &clock) == 0 && clock_gettime(clock, &time) == 0,
                "read CPU time");
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

double read_memory_mib(pid_t process, std::string_view label) {
  std::ifstream status(std::format("/proc/{}/status", process));
  for (std::string word; status >> word && word != label;) {
  }
  double kib = 0;
  check_syscall(static_cast<bool>(status >> kib), "read the resident size");
  return kib / 1024;
}

Host::Host()
    : namespace_(std::async(std::launch::async, [] {
                   check_syscall(unshare(CLONE_NEWNET) == 0, "create a network namespace");
                   return open_current_namespace();
                 }).get()) {
  run_shell("ip link set lo up");
}

/// Threads and processes that `function` starts remain in the host's namespace.
void Host::run_in_namespace(const std::function<void()>& function) const {
  const auto restore_namespace = [](const Descriptor* descriptor) {
    setns(descriptor->get(), CLONE_NEWNET);
  };
  const Descriptor original_namespace = open_current_namespace();
  check_syscall(setns(namespace_.get(), CLONE_NEWNET) == 0, "enter a network namespace");
  const std::unique_ptr<const Descriptor, decltype(restore_namespace)> namespace_guard(
      &original_namespace);
  function();
}

void Host::run_shell(const std::string& command_line) const {
  run_in_namespace([&] {
    if (const int status = ChildProcess(command_line).wait(); status != 0) {
      throw std::runtime_error(
          std::format("`{}` failed with wait status {:#x}", command_line, status));
    }
  });
}

Node Host::start_node(const Config& config) const {
  std::optional<Node> node;
  run_in_namespace([&] { node = value_or_throw(Node::start(config)); });
  return std::move(node.value());
}

std::unique_ptr<ChildProcess> Host::spawn_daemon(const std::string& arguments) const {
  const auto program = std::filesystem::canonical("/proc/self/exe").replace_filename("ulnet");
  std::unique_ptr<ChildProcess> server;
  run_in_namespace([&] {
    server = std::make_unique<ChildProcess>(
        std::format("exec '{}' serve {}", program.native(), arguments));
  });
  return server;
}

std::unique_ptr<ChildProcess> Host::start_daemon(const std::string& arguments) const {
  auto server = spawn_daemon(arguments + " 2>/dev/null");
  server->read_until("ready");
  return server;
}

void Host::add_veth_pair(const std::string& device, const std::string& local_address,
                         const Host& other, const std::string& peer_address) const {
  run_shell(std::format("ip link add {0} type veth peer name {0} netns /proc/{1}/fd/{2}", device,
                        getpid(), other.namespace_.get()));
  const auto make_link_up_command = [&](const std::string& address) {
    return std::format(
        "{}ip link set {} up",
        address.empty() ? "" : std::format("ip address add {} dev {}; ", address, device), device);
  };
  run_shell(make_link_up_command(local_address));
  other.run_shell(make_link_up_command(peer_address));
}

}  // namespace ulnet::testbed
