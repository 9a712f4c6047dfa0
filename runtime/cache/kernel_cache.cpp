#include "attnc/runtime/kernel_cache.h"

#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/call/forks.h"

namespace attnc {

KernelCache::Any KernelCache::get_any(const Recipe& recipe, const Compiler& compile, const Loader& load) {
  const ForkDelay delay;
  const std::string key = cache_key(recipe);
  std::promise<Any> promise;
  std::unique_lock lock(mutex_);
  const auto [slot, is_first] = loaded_.try_emplace(key, promise.get_future());
  const std::shared_future<Any> result = slot->second;
  lock.unlock();

  if (is_first) {
    try {
      promise.set_value(produce(key, recipe, compile, load));
    } catch (...) {
      lock.lock();
      loaded_.erase(key);
      promise.set_exception(std::current_exception());
    }
  } else {
    ++memory_hits_;
  }
  return result.get();
}

KernelCache::Any KernelCache::produce(const std::string& key, const Recipe& recipe, const Compiler& compile,
                                      const Loader& load) {
  if (const auto stored = disk_.find(key)) {
    ++disk_hits_;
    return load(*stored);
  }
  const std::string bytes = compile(recipe);
  ++compilations_;
  Any loaded = load(bytes);  // First, so that bytes that do not load are never stored.
  disk_.put(key, bytes);
  return loaded;
}

CacheInfo KernelCache::info() const {
  const DiskCache::Usage usage = disk_.usage();
  return {.folder = disk_.folder(),
          .entries = usage.entries,
          .bytes = usage.bytes,
          .limit = disk_.limit(),
          .compilations = compilations_,
          .memory_hits = memory_hits_,
          .disk_hits = disk_hits_};
}

KernelCache& default_kernel_cache() {
  // Never destroyed: exit handlers and other threads may still be running its kernels.
  static auto* const cache = [] {
    const Environment environment = read_environment();
    return new KernelCache(environment.cache_folder, environment.cache_limit);
  }();
  return *cache;
}

CacheInfo cache_info() { return default_kernel_cache().info(); }

void clear_cache() { default_kernel_cache().clear(); }

}  // namespace attnc
