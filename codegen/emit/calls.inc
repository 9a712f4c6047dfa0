// Argument checks and the workspace. Each target has its own allocate and release.

//@ is_extent
inline bool is_extent(i64 n) { return n >= 0 && n <= 1ll << 48; }

//@ matches
// `steps` has a letter for each stride: '1' or '0' if the kernel relies on that value, '*' for any, '+' for any but 0.
// Elements have kBytes, and each row must start at a multiple of kAlignment.
template <size_t kBytes, size_t kAlignment = kBytes, typename... Extents>
__attribute__((noinline)) bool matches(const attnc_tensor& tensor, int dtype, const char* steps, Extents... extents) {
  const i64 shape[] = {extents..., 0};
  if (tensor.dtype != dtype || tensor.rank != int(sizeof...(extents))) return false;
  bool is_empty = false;
  bool is_usable = size_t(tensor.data) % kAlignment == 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != shape[axis]) return false;
    is_empty |= shape[axis] == 0;
    if (shape[axis] == 1) continue;
    is_usable &= axis + 1 == tensor.rank || tensor.strides[axis] * kBytes % kAlignment == 0;
    if (steps[axis] == '*') continue;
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
  bool is_empty() const { return used_ == 0; }

 private:
  size_t start_;
  size_t used_ = 0;
};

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
  void* own = nullptr;
  if (context.workspace == nullptr && !sizes.is_empty()) {
    if (const int status = allocate(&own, sizes.bytes(), context)) return status;
  }
  Workspace workspace(own != nullptr ? own : context.workspace);
  plan.lay_out(workspace, context);
  const int status = plan.run(context);
  const int released = own != nullptr ? release(own, context) : ATTNC_OK;
  return status != ATTNC_OK ? status : released;
}
