#include "cli/files/session.hpp"

#include <limits>
#include <map>
#include <mutex>
#include <ulnet/format.hpp>

#include "cli/callers/hosted_command.hpp"
#include "cli/files/notice_printer.hpp"
#include "cli/program/suspend_handler.hpp"
#include "cli/program/values.hpp"
#include "daemon/daemon.hpp"
#include "probe/one_shot.hpp"

namespace ulnet::cli {
namespace {

/// A command reads most things once, and many may run in one daemon.
constexpr std::size_t command_cache_bytes = std::size_t{64} << 20U;
constexpr std::size_t max_untrusted_address_count = 4;
constexpr std::size_t max_untrusted_entry_count = 1'000'000;

std::vector<Nid> list_mgs_nids(std::span<const fs::Address> addresses) {
  return {std::from_range,
          addresses | std::views::transform(&fs::Address::mgs_nids) | std::views::join};
}

std::vector<fs::Address> list_addresses(std::span<const RemotePath> paths) {
  std::map<std::string, fs::Address> addresses;
  for (const RemotePath& path : paths) addresses.try_emplace(to_string(path.address), path.address);
  return {std::from_range, addresses | std::views::values};
}

class ConnectedSession final : public Session {
 public:
  ConnectedSession(Caller& caller, const SessionOptions& options, fs::Credentials credentials)
      : caller_(caller),
        options_(options),
        context_{.credentials = std::move(credentials), .stop = caller.get_stop_token()} {
    // The daemon keeps answering the servers while its client is stopped.
    if (caller.get_daemon() == nullptr) {
      suspend_handler_.emplace([this] { suspend(); }, [this] { resume(); });
    }
  }
  ~ConnectedSession() override {
    const std::lock_guard lock(mutex_);
    file_systems_.clear();
  }

  [[nodiscard]] const fs::Context& get_context() const override { return context_; }

  Result<fs::FileSystem*> connect(const RemotePath& path) override {
    const std::string key = to_string(path.address);
    auto entry = file_systems_.find(key);
    if (entry == file_systems_.end()) {
      auto file_system = connect_to(path.address);
      const std::lock_guard lock(mutex_);
      entry = file_systems_.emplace(key, std::move(file_system)).first;
    }
    return entry->second.transform([](fs::FileSystem& file_system) { return &file_system; });
  }

 private:
  /// The daemon has admitted the operands, but a flag such as `find -newer` can name another file
  /// system. Each order of a file system's MGS NIDs is a connection with its own cache.
  [[nodiscard]] Result<void> check_daemon_access(const fs::Address& address) const {
    if (caller_.is_trusted()) return {};
    if (file_systems_.size() >= max_untrusted_address_count) {
      return fail(Errc::refused, std::format("a command inside `ulnet serve` may use at most {} "
                                             "file system addresses",
                                             max_untrusted_address_count));
    }
    return caller_.get_daemon()->file_access.check_allowed(address);
  }

  Result<fs::FileSystem> connect_to(const fs::Address& address) {
    if (auto allowed = check_daemon_access(address); !allowed) {
      return fail(std::move(allowed.error()));
    }
    if (!node_) {
      auto node = get_or_start_node(caller_, [&] { return start_node(); });
      if (!node) return fail(node.error());
      node_ = std::move(*node);
    }
    fs::Options options = options_.file_system;
    options.cache_bytes = std::min(options.cache_bytes, command_cache_bytes);
    options.on_notice = [this](std::string_view line) { notices_.add_line(line); };
    return fs::FileSystem::connect(node_->worker(), context_, address, std::move(options)).wait();
  }

  [[nodiscard]] Result<Node> start_node() const {
    const std::vector<fs::Address> addresses = list_addresses(options_.paths);
    const auto start =
        addresses.size() == 1 ? probe::start_node_for_any_peer : probe::start_node_for_all_peers;
    return start(options_.node, list_mgs_nids(addresses));
  }

  /// Holds `mutex_` until resume(), which runs on the same thread.
  void suspend() {
    mutex_.lock();
    for (auto& file_system : file_systems_ | std::views::values) {
      if (file_system) std::ignore = file_system->suspend().wait();
    }
  }
  void resume() {
    for (auto& file_system : file_systems_ | std::views::values) {
      if (file_system) std::ignore = file_system->resume().wait();
    }
    mutex_.unlock();
  }

  Caller& caller_;
  const SessionOptions& options_;
  fs::Context context_;
  NoticePrinter notices_{caller_};
  /// Held by the command's thread to change `file_systems_`, and by the signal thread to read it.
  std::mutex mutex_;
  /// A failure is kept too, so that each operand does not wait for it again.
  std::map<std::string, Result<fs::FileSystem>> file_systems_;
  std::optional<SuspendHandler> suspend_handler_;
  std::shared_ptr<const Node> node_;
};

}  // namespace

Result<RemotePath> parse_remote_path(const std::string& text, NidResolver& resolver) {
  const std::size_t separator = text.find(":/");
  const std::size_t name_end =
      separator == std::string::npos ? separator : text.find('/', separator + 2);
  return fs::Address::resolve(text.substr(0, name_end), resolver)
      .transform([&](fs::Address address) {
        return RemotePath{.address = std::move(address),
                          .path = name_end == std::string::npos ? "" : text.substr(name_end + 1),
                          .text = text};
      });
}

void add_path_operands(Flags flags, SessionOptions& options, const std::string& help) {
  flags.add_repeatable_option(
      {.name = "path", .value_name = "MGSNID:/NAME/PATH", .help = help, .required = true},
      options.paths, std::bind_back(parse_remote_path, std::ref(flags.get_resolver())));
}

void add_session_flags(Flags flags, SessionOptions& options, Caller& caller) {
  add_source_option(flags, options.node);
  add_node_flags(flags, options.node, caller);
  flags.add_option({.name = "--timeout",
                    .value_name = "SECONDS",
                    .help = "Maximum wait for a target that is down or recovering, or for a lock",
                    .default_value = format_seconds_value(options.file_system.timeout)},
                   options.file_system.timeout, parse_seconds);
}

std::size_t get_entry_limit(const Caller& caller) {
  return caller.is_trusted() ? std::numeric_limits<std::size_t>::max() : max_untrusted_entry_count;
}

ExitStatus run_session(Caller& caller, const SessionOptions& options,
                       const std::function<ExitStatus(Session&)>& command) {
  const std::vector<fs::Address> addresses = list_addresses(options.paths);
  const std::vector<Nid> peers = list_mgs_nids(addresses);
  return caller.run_with_deferred_exit([&] {
    return run_hosted(caller, {.node = options.node, .peers = peers, .file_systems = addresses},
                      [&] {
                        auto credentials = caller.get_credentials();
                        if (!credentials) return caller.report_error(credentials.error());
                        ConnectedSession session(caller, options, std::move(*credentials));
                        return command(session);
                      });
  });
}

}  // namespace ulnet::cli
