#pragma once

#include <atomic>
#include <utility>

namespace attnc {

/// A list that threads add to and search at once, without a lock. Nothing leaves it, so references stay
/// valid.
template <typename T>
class AppendList {
 public:
  AppendList() = default;
  AppendList(const AppendList&) = delete;
  AppendList& operator=(const AppendList&) = delete;
  ~AppendList() {
    for (Node* node = head_.load(); node != nullptr;) delete std::exchange(node, node->next);
  }

  /// The newest entry that satisfies `matches`, or null.
  template <typename Predicate>
  T* find(Predicate matches) const {
    for (Node* node = head_.load(std::memory_order_acquire); node != nullptr; node = node->next) {
      if (matches(node->value)) return &node->value;
    }
    return nullptr;
  }

  template <typename... Args>
  T& add(Args&&... args) {
    auto* node = new Node{T{std::forward<Args>(args)...}, head_.load()};
    while (!head_.compare_exchange_weak(node->next, node)) {
    }
    return node->value;
  }

 private:
  struct Node {
    T value;
    Node* next;
  };

  std::atomic<Node*> head_ = nullptr;
};

}  // namespace attnc
