// Argument checks, the workspace, and the sharing out of tasks.

//@ is_extent
inline bool is_extent(i64 n) { return n >= 0 && n <= 1ll << 48; }

//@ matches
// `steps` has a letter for each stride: '1' or '0' if the kernel relies on that value, '*' for any, '+' for any but 0.
template <typename T, typename... Extents>
__attribute__((noinline)) bool matches(const attnc_tensor& tensor, int dtype, const char* steps, Extents... extents) {
  const i64 shape[] = {extents..., 0};
  if (tensor.dtype != dtype || tensor.rank != int(sizeof...(extents))) return false;
  bool is_empty = false;
  bool is_usable = size_t(tensor.data) % sizeof(T) == 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != shape[axis]) return false;
    is_empty |= shape[axis] == 0;
    if (shape[axis] == 1 || steps[axis] == '*') continue;
    is_usable &= steps[axis] == '+' ? tensor.strides[axis] != 0 : tensor.strides[axis] == steps[axis] - '0';
  }
  return is_empty || is_usable;
}

//@ Workspace
// Hands out aligned pieces of the workspace, and counts them. With no memory, it only counts.
class Workspace {
 public:
  explicit Workspace(void* memory) : start_((size_t(memory) + 63) / 64 * 64) {}

  template <typename T>
  T* take(i64 count) {
    const size_t offset = used_;
    used_ += (count * sizeof(T) + 63) / 64 * 64;
    return (T*)(start_ + offset);
  }
  size_t bytes() const { return used_ + 64; }

 private:
  size_t start_;
  size_t used_ = 0;
};

//@ run_tasks
// Each worker has its own tiles, and takes the next task whenever it is free, or the next few if they are very many.
template <typename Plan, typename Tiles>
void run_tasks(const attnc_context& context, const Plan& plan, void (Plan::*task)(i64, Tiles&) const, i64 count) {
  struct Job {
    const Plan& plan;
    void (Plan::*task)(i64, Tiles&) const;
    i64 count, share;
    alignas(64) i64 next;

    static void work(void* closure, int64_t worker) {
      Job& job = *(Job*)closure;
      Tiles& tiles = ((Tiles*)job.plan.workers)[worker];
      for (i64 first; (first = __atomic_fetch_add(&job.next, job.share, __ATOMIC_RELAXED)) < job.count;) {
        for (i64 n = first; n < min(first + job.share, job.count); ++n) (job.plan.*job.task)(n, tiles);
      }
    }
  } job = {plan, task, count, count / (512 * context.threads) + 1, 0};
  const i64 workers = min(context.threads, count);
  if (workers > 1) return context.parallel_for(context.user, workers, Job::work, &job);
  Job::work(&job, 0);
}

//@ run_plan
// With `needed`, it stops once it knows the size of the workspace.
template <typename Plan>
int run_plan(Plan plan, const attnc_context& context, size_t* needed) {
  Workspace sizes(nullptr);
  plan.lay_out(sizes, context);
  if (needed != nullptr) {
    *needed = sizes.bytes();
    return ATTNC_OK;
  }
  if (context.workspace != nullptr && context.workspace_bytes < sizes.bytes()) return ATTNC_SMALL_WORKSPACE;
  void* own = context.workspace == nullptr ? __builtin_malloc(sizes.bytes()) : nullptr;
  if (context.workspace == nullptr && own == nullptr) return ATTNC_OUT_OF_MEMORY;
  Workspace workspace(own != nullptr ? own : context.workspace);
  plan.lay_out(workspace, context);
  plan.run(context);
  __builtin_free(own);
  return ATTNC_OK;
}
