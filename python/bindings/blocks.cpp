#include "attnc/specs/blocks.h"

#include "bindings.h"

namespace attnc::python {

void bind_blocks(nb::module_& m) {
  using namespace specs;
  nb::class_<Heads>(m, "Heads")
      .def(nb::init<Axis, Axis, Axis, Axis>(), "h"_a, "g"_a, "d"_a, "e"_a)
      .def_static(
          "declare", [](Spec& s) { return Heads::declare(s); }, "s"_a)
      .def_ro("h", &Heads::h)
      .def_ro("g", &Heads::g)
      .def_ro("d", &Heads::d)
      .def_ro("e", &Heads::e)
      .def("group", &Heads::group)
      .def("usual_scale", &Heads::usual_scale);

  nb::class_<Scores>(m, "Scores")
      .def(
          "__init__",
          [](Scores* self, Spec& s, const Heads& heads, const Axis& i, const Axis& j, nb::handle scale) {
            new (self) Scores(s, heads, i, j, optional_expr_of(scale));
          },
          "s"_a, "heads"_a, "queries"_a, "keys"_a, "scale"_a = nb::none())
      .def_prop_ro("is_causal", &Scores::is_causal)
      .def_prop_ro("q_offset", &Scores::q_offset)
      .def(
          "score",
          [](const Scores& scores, const Expr& product, nb::handle bias) {
            return scores.score(product, optional_expr_of(bias));
          },
          "product"_a, "bias"_a = nb::none())
      .def(
          "visible", [](const Scores& scores, nb::handle mask) { return scores.visible(expr_of(mask)); },
          "mask"_a = true)
      .def(
          "normalise",
          [](const Scores& scores, Spec& s, const Expr& values, nb::handle mask) {
            return scores.normalise(s, values, expr_of(mask));
          },
          "s"_a, "scores"_a, "mask"_a = true)
      .def(
          "attend",
          [](const Scores& scores, Spec& s, const Expr& query, const Expr& key, nb::handle bias,
             nb::handle mask) { return scores.attend(s, query, key, optional_expr_of(bias), expr_of(mask)); },
          "s"_a, "query"_a, "key"_a, "bias"_a = nb::none(), "mask"_a = true);

  nb::class_<PaddedBatch>(m, "PaddedBatch")
      .def(nb::init<Spec&>(), "s"_a)
      .def_ro("b", &PaddedBatch::b)
      .def_ro("heads", &PaddedBatch::heads)
      .def_ro("i", &PaddedBatch::i)
      .def_ro("j", &PaddedBatch::j)
      .def_ro("kv_len", &PaddedBatch::kv_len)
      .def_ro("q", &PaddedBatch::q)
      .def_ro("k", &PaddedBatch::k)
      .def_ro("v", &PaddedBatch::v)
      .def("query", &PaddedBatch::query)
      .def("key", &PaddedBatch::key)
      .def("value", &PaddedBatch::value)
      .def("product", &PaddedBatch::product)
      .def(
          "scores",
          [](const PaddedBatch& a, Spec& s, nb::handle scale) {
            return a.scores(s, optional_expr_of(scale));
          },
          "s"_a, "scale"_a = nb::none())
      .def("output", &PaddedBatch::output, "s"_a, "result"_a)
      .def("attend", &PaddedBatch::attend, "s"_a, "weights"_a);

  nb::class_<PagedBatch::Pool>(m, "Pool").def(
      "__getitem__", [](const PagedBatch::Pool& pool, nb::handle at) { return pool(exprs_of(at)); });
  nb::class_<PagedBatch>(m, "PagedBatch")
      .def(nb::init<Spec&, const Heads&>(), "s"_a, "heads"_a)
      .def_ro("b", &PagedBatch::b)
      .def_ro("heads", &PagedBatch::heads)
      .def_ro("i", &PagedBatch::i)
      .def_ro("j", &PagedBatch::j)
      .def_ro("total_q", &PagedBatch::total_q)
      .def_ro("q", &PagedBatch::q)
      .def_ro("scores", &PagedBatch::scores)
      .def(
          "pool",
          [](const PagedBatch& a, Spec& s, const std::string& name, nb::handle shape) {
            return a.pool(s, name, exprs_of(shape));
          },
          "s"_a, "name"_a, "shape"_a)
      .def("query", &PagedBatch::query)
      .def("attend", &PagedBatch::attend, "s"_a, "weights"_a, "value"_a);

  m.def("padded_keys", &padded_keys, "s"_a, "b"_a, "kv_len"_a);
  m.def("packed_axis", &packed_axis, "s"_a, "name"_a, "offsets"_a, "b"_a, "total"_a);
  m.def(
      "with_dropout",
      [](Spec& s, const Expr& weight, nb::handle at) { return with_dropout(s, weight, exprs_of(at)); }, "s"_a,
      "weight"_a, "position"_a);
}

}  // namespace attnc::python
