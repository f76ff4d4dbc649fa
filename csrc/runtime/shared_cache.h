// A map of bounded size that all threads share.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <random>
#include <unordered_map>
#include <vector>

namespace mygemm::runtime {

/// When it is full, a new entry takes the place of a random one. Evicting the oldest would lose
/// every entry just before its next use, in a cycle of keys that is a little too long.
template <class Key, class Value, class Hash = std::hash<Key>>
class SharedCache {
 public:
  explicit SharedCache(std::size_t capacity) : capacity_(capacity) {}

  std::optional<Value> find(const Key& key) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional<Value>(found->second);
  }

  void insert(const Key& key, const Value& value) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto [entry, is_new] = values_.emplace(key, value);
    if (!is_new) return;
    if (keys_.size() < capacity_) return keys_.push_back(&entry->first);
    const Key*& victim = keys_[random_() % capacity_];
    values_.erase(values_.find(*victim));
    victim = &entry->first;
  }

 private:
  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::unordered_map<Key, Value, Hash> values_;
  std::vector<const Key*> keys_;  ///< Those of `values_`, which never move.
  std::minstd_rand random_;
};

}  // namespace mygemm::runtime
