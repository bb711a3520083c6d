#pragma once

namespace ulnet::base {

/// Base class for objects whose address must be stable: they can be neither copied nor moved.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

/// Like Immovable, with a virtual destructor, for interfaces.
class Polymorphic {
 public:
  Polymorphic(const Polymorphic&) = delete;
  Polymorphic& operator=(const Polymorphic&) = delete;
  Polymorphic(Polymorphic&&) = delete;
  Polymorphic& operator=(Polymorphic&&) = delete;
  virtual ~Polymorphic() = default;

 protected:
  Polymorphic() = default;
};

}  // namespace ulnet::base
