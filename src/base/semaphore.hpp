// A counting semaphore and a mutex for the coroutines of one worker. Both are first in, first out.
#pragma once

#include <cstddef>
#include <stop_token>
#include <ulnet/task.hpp>
#include <utility>

#include "base/check.hpp"
#include "base/condition_variable.hpp"

namespace ulnet::base {

class Semaphore : Immovable {
 public:
  /// Returns its units when it is destroyed or assigned to. False if it holds none.
  class [[nodiscard]] Permit {
   public:
    Permit() = default;
    Permit(Permit&& other) noexcept
        : semaphore_(std::exchange(other.semaphore_, nullptr)), count_(other.count_) {}
    Permit& operator=(Permit other) noexcept {
      std::swap(semaphore_, other.semaphore_);
      std::swap(count_, other.count_);
      return *this;
    }
    Permit(const Permit&) = delete;
    ~Permit() {
      if (semaphore_ != nullptr) semaphore_->release(count_);
    }

    explicit operator bool() const { return semaphore_ != nullptr; }

   private:
    friend class Semaphore;
    Permit(Semaphore& semaphore, std::size_t count) : semaphore_(&semaphore), count_(count) {}

    Semaphore* semaphore_ = nullptr;
    std::size_t count_ = 0;
  };

  explicit Semaphore(std::size_t capacity) : capacity_(capacity), free_count_(capacity) {}

  Permit try_acquire(std::size_t count = 1) {
    if (!waiters_.empty() || count > free_count_) return {};
    free_count_ -= count;
    return {*this, count};
  }

  /// The result is false only if `stop` was requested.
  Task<Permit> acquire(std::size_t count = 1, std::stop_token stop = {}) {
    check(count <= capacity_, "count is at most the semaphore's capacity");
    if (Permit permit = try_acquire(count)) co_return permit;
    Request request(waiters_, std::move(stop), count);
    if (co_await request) co_return Permit(*this, count);
    release(0);  // This request may have held back smaller ones.
    co_return Permit();
  }

  [[nodiscard]] std::size_t get_free_count() const { return free_count_; }

 private:
  struct Request : Waiter {
    Request(WaitList& list, std::stop_token stop, std::size_t unit_count)
        : Waiter(list, std::move(stop)), count(unit_count) {}
    std::size_t count;
  };

  void release(std::size_t count) {
    free_count_ += count;
    while (!waiters_.empty()) {
      auto& request = static_cast<Request&>(waiters_.front());
      if (request.count > free_count_) return;
      if (request.wake()) free_count_ -= request.count;
    }
  }

  std::size_t capacity_;
  std::size_t free_count_;
  WaitList waiters_;
};

/// Also makes one RPC serve many waiters: lock it, check the cache again, and only then fetch.
class Mutex {
 public:
  using Guard = Semaphore::Permit;

  /// The result is false only if `stop` was requested.
  Task<Guard> lock(std::stop_token stop = {}) { return semaphore_.acquire(1, std::move(stop)); }

 private:
  Semaphore semaphore_{1};
};

}  // namespace ulnet::base
