#include "tests/kernels/cases/op_case.h"

namespace trainrun::testing {
namespace {

void add_products(CaseTable& t, std::int64_t m, std::int64_t n, std::int64_t k) {
  const Operand c = t.result({m, n});
  for (const int transposed : {0, 1}) {
    const Attributes plain{{"transpose_b", transposed}};
    const Operand a = t.real({m, k});
    const Operand b = t.real(transposed != 0 ? Shape{n, k} : Shape{k, n});
    const Attributes all = plain.with("bias", 1).with("addend", 1).with("relu", 1);
    t.add({"matmul", plain, {a, b}, {c}});
    t.add({"matmul", plain.with("bias", 1), {a, b, t.real({n})}, {c}, true});
    t.add({"matmul", plain.with("relu", 1), {a, b}, {c}});
    t.add({"matmul", plain.with("addend", 1), {a, b, t.real({m, n})}, {c}});
    t.add({"matmul", all, {a, b, t.real({n}), t.real({m, n})}, {c.in_place_of(3)}, true});
  }
  for (const int accumulate : {0, 1}) {
    t.add({"matmul",
           {{"transpose_a", 1}, {"accumulate", accumulate}},
           {t.real({m, k}), t.real({m, n})},
           {t.gradient({k, n}, accumulate)}});
  }
}

void add_norms(CaseTable& t, std::int64_t rows, std::int64_t width) {
  const Shape shape{rows, width};
  const Operand x = t.uniform({t.dtype, shape}, 1, 4);
  const Operand weight = t.real({width});
  const Operand dy = t.real(shape);
  for (const int rms : {0, 1}) {
    const Attributes kind{{"eps", 1e-3}, {"rms", rms}};
    OpCase forward{"norm", kind, {x, weight}, {t.result(shape), CaseTable::f32_result({rows, 2})}};
    if (rms == 0) forward.inputs.push_back(t.real({width}));
    t.add(forward);
    const Operand statistics = run_on_cpu(forward)[1];
    t.add({"norm_grad", kind, {dy, x, statistics, weight}, {t.result(shape)}});
    t.add({"norm_grad",
           kind.with("addend", 1),
           {dy, x, statistics, weight, t.real(shape)},
           {dy.in_place_of(4)}});
    t.add({"norm_weight_grad", {{"accumulate", rms}}, {dy, x, statistics}, {t.gradient({width}, rms)}});
    t.add({"column_sum", {{"accumulate", rms}}, {dy}, {t.gradient({width}, rms)}});

    const auto sum = [&] { return t.gradient({width}, rms); };
    const Attributes fused = kind.with("accumulate", rms).with("weight_grad", 1);
    t.add({"norm_grad",
           fused.with("bias_grad", 1),
           {dy, x, statistics, weight},
           {t.result(shape), sum(), sum()}});
    // In bf16 the CPU sums dx after rounding it, and a GPU before.
    OpCase summed{"norm_grad",
                  fused.with("bias_grad", rms).with("addend", 1).with("column_sums", 1),
                  {dy, x, statistics, weight, t.real(shape)},
                  {dy.in_place_of(4), sum(), sum()},
                  true};
    if (rms == 1) summed.outputs.push_back(sum());
    t.add(summed);
    const Activation activation = rms == 1 ? Activation::relu : Activation::gelu_tanh;
    t.add({"activation_grad",
           {{"kind", static_cast<int>(activation)}, {"column_sums", 1}, {"accumulate", rms}},
           {dy, t.real(shape, 6)},
           {dy.in_place_of(0), sum()},
           true});
  }
}

}  // namespace

void add_matrix_cases(CaseTable& table) {
  add_products(table, 1, 5, 3);
  add_products(table, 9, 1, 7);
  add_products(table, 37, 19, 11);
  add_products(table, 16, 40, 24);
  add_norms(table, 1, 5);
  add_norms(table, 150, 67);
  add_norms(table, 9, 1064);
  add_norms(table, 1100, 24);
  add_norms(table, 3, 4104);
  // As for a table of positions.
  table.add({"column_sum", {}, {table.real({5, 13, 24})}, {table.result({13, 24})}});
  // More slices of rows than a warp has lanes.
  table.add({"column_sum", {}, {table.real({2300, 33})}, {CaseTable::f32_result({33})}});
  if (!table.large) return;
  add_products(table, 1024, 2304, 768);
  add_norms(table, 4096, 768);
}

}  // namespace trainrun::testing
