#include <ulnet/timer.hpp>
#include <utility>

#include "base/check.hpp"
#include "node/node_impl.hpp"

namespace ulnet {

struct Timer::State {
  void on_timeout() { on_expiry(); }

  runtime::Loop& loop;
  Callback<void()> on_expiry;
  runtime::Timer timer{runtime::Delegate::bind<&State::on_timeout>(this)};
};

Timer::Timer(Worker& worker, Callback<void()> on_expiry)
    : state_(new State{.loop = node::get_context(worker).loop, .on_expiry = std::move(on_expiry)}) {
}
Timer::Timer(Timer&&) noexcept = default;
Timer& Timer::operator=(Timer&&) noexcept = default;
Timer::~Timer() = default;

void Timer::start(Duration delay) {
  base::check(state_->loop.is_current(), "a timer is started on its own worker");
  state_->loop.arm(state_->timer, delay);
}

void Timer::cancel() { state_->timer.cancel(); }
bool Timer::running() const { return state_->timer.is_armed(); }

}  // namespace ulnet
