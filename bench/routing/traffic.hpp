// A sender of numbered, acknowledged PUTs, and a receiver that verifies every byte.
#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <map>
#include <string>
#include <ulnet/ulnet.hpp>
#include <vector>

namespace ulnet::testbed {

class Receiver {
 public:
  struct Statistics {
    std::uint64_t message_count = 0;
    std::uint64_t duplicate_count = 0;
    std::uint64_t corrupt_count = 0;
  };

  Receiver(const Node& node, std::size_t size);
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver();

  [[nodiscard]] Statistics get_statistics() const;
  /// Blocks the node's worker until resume(), so that it reads nothing.
  void stall();
  void resume() { stall_ = {}; }

 private:
  void post_buffer(std::size_t slot);
  void verify_message(const Event& event, std::span<const std::uint64_t> words);

  Worker& worker_;
  std::vector<std::vector<std::uint64_t>> buffers_;
  std::vector<Region> regions_;
  std::map<std::uint32_t, std::vector<bool>> seen_;
  Statistics statistics_;
  std::promise<void> stall_;
};

/// Keeps a full window of PUTs in flight from construction until stop().
class Sender {
 public:
  struct Load {
    Nid target;
    std::size_t size = 65536;
    std::size_t window = 16;
    bool allow_duplicates = false;
  };
  struct Statistics {
    std::uint64_t success_count = 0;
    std::uint64_t failure_count = 0;
    std::string first_error;
    /// The completion time of the last operation that failed, started before mark_fault() or was
    /// slow.
    Instant last_affected_time;
  };

  Sender(const Node& node, const Load& load);
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender() { stop(); }

  [[nodiscard]] Statistics get_statistics() const;
  /// Marks the operations in flight as affected by a fault, and returns the current time.
  Instant mark_fault();
  /// Returns true once every operation that was in flight at mark_fault() has completed.
  [[nodiscard]] bool is_past_mark() const;
  /// Waits until `count` more operations have succeeded.
  void wait_for_progress(std::uint64_t count = 200) const;
  /// Stops issuing operations.
  void request_stop() { stopping_ = true; }
  /// Calls request_stop() and waits for the operations in flight.
  Statistics stop();

 private:
  Task<> run_send_loop();

  Worker& worker_;
  Load load_;
  std::uint64_t next_number_;
  std::uint64_t first_after_mark_ = 0;
  std::size_t in_flight_count_ = 0;
  std::size_t pre_mark_count_ = 0;
  Statistics statistics_;
  std::atomic<bool> stopping_{false};
  std::atomic<std::size_t> running_task_count_;
};

}  // namespace ulnet::testbed
