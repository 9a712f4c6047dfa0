// Attention over keys that are chosen for each query.

#include "attnc/specs/blocks/padded.h"

namespace attnc::specs {
namespace {

void sparse_attention(Spec& s) {
  const Heads heads = Heads::declare(s);
  const auto& [h, g, d, e] = heads;
  s.require(e.extent() <= d.extent(),
            "a value is the start of its key, so 'value_dim' must be at most 'key_dim'");
  const Axis i("i", s.dim("q_len", 32)), n("n", s.dim("top_k", 48));
  const Expr kv_len = s.dim("kv_len", 256);
  const Input q = s.input("q", {i, h, d});
  const Input kv = s.input("kv", {kv_len, g, d}, {.types = {q.dtype()}});
  const Input indices =
      s.input("indices", {i, g, n}, {.types = index_types(), .domain = Domain::range(-1, kv_len - 1)});

  const Expr j = indices(i, heads.group(), n);
  const Expr product = sum(d, q(i, h, d) * kv(j, heads.group(), d));
  const Softmax p = softmax(n, product * s.param("scale", heads.usual_scale()), j >= 0);
  s.output("out", q.dtype(), {i, h, e})(i, h, e) = sum(n, p * kv(j, heads.group(), e));
  s.output("lse", accumulator_of(q.dtype()), {i, h})(i, h) = p.lse();
}

/// A gated sum of three causal attentions: over the mean of each block, over the blocks that the first one
/// weighs most, and over a window.
void native_sparse_attention(Spec& s) {
  const PaddedBatch a(s);
  const auto& [h, g, d, e] = a.heads;
  const Expr size = s.comptime("block_size", 64), top = s.comptime("top_blocks", 16);
  s.require(size >= 1 && top >= 1, "'block_size' and 'top_blocks' must be at least 1");
  const Input gates = s.input("gates", {a.b, h, a.i, 3}, {.examples = Domain::range(0.0, 1.0)});
  const Expr scale = s.param("scale", a.heads.usual_scale());
  const Expr group = a.heads.group(), position = a.i + a.j.extent() - a.i.extent();

  const Axis block("block", ceil_div(a.kv_len, size)), slot("slot", size);
  const auto means_of = [&](const std::string& name, const Input& tensor, const Axis& width) {
    Func means = s.func(name, tensor.dtype(), {a.b, g, block, width});
    const Expr j = block * size + slot;
    const Expr mean = sum(slot, tensor(a.b, g, j, width), j < a.j.extent()) / size;
    // A rounding can change which blocks win, so it is part of the maths.
    means(a.b, g, block, width) = round_to(tensor.dtype(), mean);
    return means;
  };
  const Func k_means = means_of("k_means", a.k, a.heads.d), v_means = means_of("v_means", a.v, a.heads.e);
  const auto over_means = [&](const Expr& head, const Expr& of_group) {
    const Expr product =
        sum(a.heads.d, a.q(a.b, head, a.i, a.heads.d) * k_means(a.b, of_group, block, a.heads.d));
    return softmax(block, product * scale, (block + 1) * size <= position + 1);
  };
  const Expr compressed = sum(block, over_means(h, group) * v_means(a.b, group, block, e));

  // The heads of a group choose together. A query's own block always comes first.
  const Axis member("member", h.extent() / g.extent());
  const Expr weight = sum(member, over_means(g * member.extent() + member, g));
  const TopK best =
      top_k(block, select(position < (block + 1) * size, kInfinity, weight), top, block * size <= position);
  const Func chosen = s.func("chosen", {a.b, g, a.i, top});
  chosen(a.b, g, a.i, best.rank()) = best;

  const Axis n("n", min(top, block.extent()) * size);
  const Expr listed = to_int(chosen(a.b, group, a.i, n / size)) * size + n % size;
  // Hidden positions read a key that exists, and so hold no NaN.
  const Expr j = clamp(listed, 0, a.j.extent() - 1);
  const Softmax p =
      softmax(n, sum(d, a.query() * a.k(a.b, group, j, d)) * scale, 0 <= listed && listed <= position);
  const Expr selected = sum(n, p * a.v(a.b, group, j, e));

  const Expr is_near = a.j <= position && position - a.j < s.param("window", 512);
  const Expr local = sum(a.j, softmax(a.j, a.product() * scale, is_near) * a.value());
  a.output(s, gates(a.b, h, a.i, 0) * compressed + gates(a.b, h, a.i, 1) * selected +
                  gates(a.b, h, a.i, 2) * local);
}

}  // namespace

std::vector<Variant> sparse_variants() {
  return {{"sparse_attention", "each query attends to the keys that it lists", sparse_attention},
          {"native_sparse_attention", "attention over block means, the best blocks and a window",
           native_sparse_attention}};
}

}  // namespace attnc::specs
