#include "tests/kernels/cases/op_case.h"

namespace trainrun::testing {
namespace {

void add_activations(CaseTable& t, const Shape& shape) {
  const Operand y = t.result(shape);
  for (int kind = 0; kind <= static_cast<int>(Activation::silu); ++kind) {
    t.add({"activation", {{"kind", kind}}, {t.real(shape, 6)}, {y.in_place_of(0)}});
    t.add({"activation_grad", {{"kind", kind}}, {t.real(shape), t.real(shape, 6)}, {y.in_place_of(0)}});
    // Far into both tails, and exactly zero.
    t.add({"activation", {{"kind", kind}}, {t.coarse(y.spec, -3, 3, 40)}, {y}});
    t.add({"activation_grad", {{"kind", kind}}, {t.real(shape), t.coarse(y.spec, -3, 3, 40)}, {y}});
  }
  t.add({"swiglu", {}, {t.real(shape, 6), t.real(shape)}, {y}});
  t.add({"swiglu_grad", {}, {t.real(shape), t.real(shape, 6), t.real(shape)}, {y, y}});
  t.add({"add", {}, {t.real(shape), t.real(shape)}, {y.in_place_of(0)}});
  t.add({"add", {}, {t.real(shape), t.real({shape.back()})}, {y}});
}

void add_dropout(CaseTable& t) {
  const Operand batch = opaque(BatchState{.valid = 3, .first_sample = 5, .step = 9});
  struct Placement {
    Shape box, whole, origin;
  };
  for (const auto& [box, whole, origin] :
       {Placement{{3, 37}, {0, 37}, {0, 0}}, Placement{{3, 5, 64}, {0, 9, 64}, {0, 2, 0}},
        Placement{{3, 5, 16}, {0, 5, 31}, {0, 0, 7}}}) {
    const Attributes mask{
        {"rate", 0.3}, {"key", -0x123456789abc}, {"whole_shape", whole}, {"origin", origin}};
    t.add({"dropout", mask, {t.real(box), batch}, {t.result(box).in_place_of(0)}});
  }
}

// A plugin may cut these at any element.
void add_plugin_kernels(CaseTable& t, std::int64_t count, int shift) {
  const Attributes factors{{"a_factor", 0.3}, {"b_factor", -1.7}};
  const Operand y = CaseTable::f32_result({count});
  t.add({"combine", factors, {t.f32({count}).shifted(shift), t.f32({count})}, {y.in_place_of(1)}});
  t.add({"combine", factors, {t.f32({count}), t.f32({count}).shifted(shift)}, {y}});
  t.add({"convert", {}, {t.f32({count})}, {t.result({count}).shifted(shift)}});
  t.add({"convert", {}, {t.real({count}).shifted(shift)}, {t.result({count})}});
  for (const int accumulate : {0, 1})
    t.add({"convert",
           {{"accumulate", accumulate}},
           {t.real({count})},
           {t.gradient({count}, accumulate).shifted(shift)}});
}

void add_layouts(CaseTable& t) {
  for (const Shape& shape : {Shape{2, 3, 70}, Shape{3, 65, 33}, Shape{1, 32, 64}})
    t.add({"transpose", {{"rows", shape[1]}}, {t.real(shape)}, {t.result({shape[0], shape[2], shape[1]})}});
  for (const Shape& whole : {Shape{5, 7, 9}, Shape{6, 24, 48}}) {
    for (const int dimension : {0, 1, 2}) {
      const std::int64_t third = whole[dimension] / 3;
      Shape slab = whole;
      slab[dimension] = third;
      const Attributes cut{{"dimension", dimension}, {"begin", third}};
      t.add({"narrow", cut, {t.real(whole)}, {t.result(slab)}});
      t.add({"narrow", cut, {t.ids(whole, 0, 999)}, {{{DType::i32, slab}}}});
      t.add({"widen", cut, {t.real(slab)}, {t.result(whole)}});
      for (const int into_slabs : {0, 1}) {
        const Shape bounds{0, third, third, whole[dimension]};
        t.add({"regroup",
               cut.with("bounds", bounds).with("into_slabs", into_slabs),
               {t.real(whole)},
               {t.result(whole)}});
      }
    }
  }
}

void add_optimizers(CaseTable& t) {
  // Aligned, with a tail, empty, cut at odd places, and longer than a block's piece.
  const Shape segments = pack_segments({{0, 64, 128, 64, 1},
                                        {64, 0, 0, 51, 0},
                                        {128, 60, 60, 0, 1},
                                        {131, 129, 193, 301, 1},
                                        {512, 448, 500, 17003, 1}});
  const Shape all{17515};
  t.add({"add_squared_norm", {{"segments", segments}}, {t.f32(all)}, {totals(3, 1000)}});
  t.add({"add_squared_norm", {}, {t.f32({0})}, {totals(3, 5)}});
  const Shape many = pack_segments(std::vector<Segment>(1100, {.gradient = 1, .count = 3}));
  t.add({"add_squared_norm", {{"segments", many}}, {t.f32({4})}, {totals(3, 5)}});

  const auto kind = [](OptimizerKind which) {
    return Attributes{{"kind", static_cast<int>(which)}, {"eps", 1e-3}};
  };
  const Attributes sgd = kind(OptimizerKind::sgd);
  const auto adam = [&](OptimizerKind which) { return kind(which).with("beta1", 0.9).with("beta2", 0.99); };
  for (const auto& [settings, slots] :
       std::vector<std::pair<Attributes, int>>{{sgd, 0},
                                               {sgd.with("momentum", 0.9).with("dampening", 0.2), 1},
                                               {sgd.with("momentum", 0.9).with("nesterov", 1), 1},
                                               {kind(OptimizerKind::adagrad), 1},
                                               {adam(OptimizerKind::adam), 2},
                                               {adam(OptimizerKind::adamw), 2}}) {
    for (const int is_first : {0, 1}) {
      OpCase update{
          "optimizer",
          settings.with("segments", segments).with("weight_decay", 0.1).with("max_norm", 2.0 * is_first),
          {t.f32(all), opaque(OptimizerStep{0.5F, 0.3F, 0.2F, is_first}), totals(0, 25)},
          {t.f32(all), t.f32(slots > 0 ? all : Shape{0}, 0, 1), t.f32(slots > 1 ? all : Shape{0}, 0, 1)}};
      if (t.dtype == DType::bf16) update.outputs.push_back(t.real(all));
      t.add(update);
    }
  }
}

}  // namespace

void add_elementwise_cases(CaseTable& table) {
  for (const Shape& shape : {Shape{7, 43}, Shape{2, 10}, Shape{33, 72}}) add_activations(table, shape);
  add_dropout(table);
  for (const std::int64_t count : {1, 2051, 4096}) {
    for (const int shift : {0, 1}) add_plugin_kernels(table, count, shift);
  }
  add_layouts(table);
  add_optimizers(table);
}

}  // namespace trainrun::testing
