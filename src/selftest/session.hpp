// A test node's side of a session: batches of tests.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <ulnet/time.hpp>
#include <vector>

#include "selftest/client_test.hpp"
#include "selftest/messages.hpp"
#include "selftest/resources.hpp"

namespace ulnet::selftest {

class Session {
 public:
  Session(const MakeSession& request, Features session_features, Instant now)
      : id(request.session), name(request.name), features(session_features), start_time_(now) {}

  [[nodiscard]] bool is_running(std::uint64_t batch) const;
  [[nodiscard]] bool is_idle() const;
  /// `client_test` is null for a server test, which is still stored because it occupies a test
  /// index.
  void add_test(std::uint64_t batch, std::shared_ptr<ClientTest> client_test,
                base::MemoryBudget::Reservation reservation);
  /// Returns nullopt for an unknown opcode.
  std::optional<BatchReply> control_batch(const Batch& request);
  void abort();
  [[nodiscard]] SessionCounters get_counters(Instant now) const;

  SessionId id;
  Name name;
  Features features;
  /// Incremented by each MAKE_SESSION with this ID, and decremented by each REMOVE_SESSION.
  std::uint64_t reference_count = 1;

 private:
  struct TestInstance {
    [[nodiscard]] std::uint32_t get_running_unit_count() const {
      return client_test ? static_cast<std::uint32_t>(client_test->get_running_unit_count()) : 0;
    }

    std::shared_ptr<ClientTest> client_test;
    base::MemoryBudget::Reservation reservation;
  };
  using Tests = std::vector<TestInstance>;

  static std::uint32_t count_running(const Tests& tests);

  Instant start_time_;
  std::map<std::uint64_t, Tests> batches_;
};

}  // namespace ulnet::selftest
