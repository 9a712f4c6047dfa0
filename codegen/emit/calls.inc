// Argument checks and the workspace. Each target has its own allocate and release.

//@ is_extent
inline bool is_extent(i64 n) { return n >= 0 && n <= 1ll << 48; }

//@ matches
// `steps` has a letter for each stride: '1' or '0' if the kernel relies on that value, '*' for any, '+' for any but 0.
// Elements have `bytes`, and each row must start at a multiple of `alignment`. Both are powers of two.
struct Extents { i64 at[8]; };
__attribute__((noinline)) inline bool matches(const attnc_tensor& tensor, int dtype, size_t bytes, size_t alignment,
                                              const char* steps, const Extents& shape) {
  if (tensor.dtype != dtype) return false;
  bool is_empty = false;
  bool is_usable = (size_t(tensor.data) & (alignment - 1)) == 0;
  int axis = 0;
  for (; steps[axis] != 0; ++axis) {
    if (axis >= tensor.rank || tensor.shape[axis] != shape.at[axis]) return false;
    is_empty |= shape.at[axis] == 0;
    if (shape.at[axis] == 1) continue;
    is_usable &= axis + 1 == tensor.rank || (tensor.strides[axis] * bytes & (alignment - 1)) == 0;
    if (steps[axis] == '*') continue;
    is_usable &= steps[axis] == '+' ? tensor.strides[axis] != 0 : tensor.strides[axis] == steps[axis] - '0';
  }
  return axis == tensor.rank && (is_empty || is_usable);
}

//@ run_plan
// With `needed`, it stops once it knows the size of the workspace.
template <typename Plan>
int run_plan(Plan plan, const attnc_context& context, size_t* needed) {
  if (const int status = plan.check_limits()) return status;
  const size_t used = plan.lay_out(0, context);
  const size_t bytes = used + kWorkspaceAlignment;
  if (needed != nullptr) {
    *needed = bytes;
    return ATTNC_OK;
  }
  if (context.workspace != nullptr && context.workspace_bytes < bytes) return ATTNC_SMALL_WORKSPACE;
  void* own = nullptr;
  if (context.workspace == nullptr && used > 0) {
    if (const int status = allocate(&own, bytes, context)) return status;
  }
  plan.lay_out(round_up(i64(own != nullptr ? own : context.workspace), kWorkspaceAlignment), context);
  const int status = plan.run(context);
  const int released = own != nullptr ? release(own, context) : ATTNC_OK;
  return status != ATTNC_OK ? status : released;
}
