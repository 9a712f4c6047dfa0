// The sharing out of tasks, and the memory for a call that brings no workspace.

//@ run_tasks
// Each worker has its own tiles, and takes the next task whenever it is free, or the next few if they are very many.
struct Job {
  void (*task)(const void* plan, i64 index, i64 worker);
  const void* plan;
  i64 count, share;
  alignas(64) i64 next;

  __attribute__((noinline)) static void work(void* closure, int64_t worker) {
    Job& job = *(Job*)closure;
    for (i64 first; (first = __atomic_fetch_add(&job.next, job.share, __ATOMIC_RELAXED)) < job.count;) {
      for (i64 n = first; n < min(first + job.share, job.count); ++n) job.task(job.plan, n, worker);
    }
  }
};
__attribute__((noinline)) inline void run_tasks(const attnc_context& context, const void* plan, i64 count,
                                                void (*task)(const void*, i64, i64)) {
  Job job = {task, plan, count, count / (512 * context.threads) + 1, 0};
  const i64 workers = min(context.threads, count);
  if (workers > 1) return context.parallel_for(context.user, workers, Job::work, &job);
  Job::work(&job, 0);
}
template <auto kTask, typename Tiles, typename Plan>
void run_tasks(const attnc_context& context, const Plan& plan, i64 count) {
  run_tasks(context, &plan, count, [](const void* address, i64 index, i64 worker) {
    const Plan& own = *(const Plan*)address;
    (own.*kTask)(index, ((Tiles*)own.workers)[worker]);
  });
}

//@ claim
inline i64 claim(i64* counter, i64 amount) { return (*counter += amount) - amount; }

//@ allocate
inline int allocate(void** memory, size_t bytes, const attnc_context&) {
  *memory = __builtin_malloc(bytes);
  return *memory != nullptr ? ATTNC_OK : ATTNC_OUT_OF_MEMORY;
}

//@ release
inline int release(void* memory, const attnc_context&) {
  __builtin_free(memory);
  return ATTNC_OK;
}
