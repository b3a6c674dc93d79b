#include <cmath>

#include "kernels/pointwise_math.h"
#include "tests/kernels/cases/op_case.h"

namespace trainrun::testing {
namespace {

void add_pointwise(CaseTable& t) {
  const Shape shape{3, 5, 21};
  const Operand batch = opaque(BatchState{.valid = 2});
  for (int function = 0; function <= static_cast<int>(Function::select); ++function) {
    const auto which = static_cast<Function>(function);
    const bool positive = which == Function::log || which == Function::sqrt || which == Function::power;
    // With ties and zeros, and in mixed precision.
    Operands arguments{t.coarse({t.dtype, shape}, positive ? 1 : -8, 8, 0.25),
                       t.coarse({DType::f32, {5, 1}}, 1, 8, 0.25), t.real({21})};
    arguments.resize(arity_of(which));
    const Attributes attributes{{"function", function}};
    t.add({"pointwise", attributes, arguments, {t.result(shape)}});
    arguments.insert(arguments.end(), {t.real(shape), batch});
    for (int by = 1; by <= arity_of(which); ++by)
      t.add({"pointwise", attributes.with("gradient", by), arguments, {CaseTable::f32_result(shape)}});
  }
  t.add({"pointwise", {{"order", Shape{0, 3, 1, 2}}}, {t.real({2, 3, 5, 7})}, {t.result({2, 7, 3, 5})}});
  t.add({"pointwise", {}, {t.real({3, 1, 21})}, {t.result(shape)}});
}

void add_batched_products(CaseTable& t, std::int64_t m, std::int64_t n, std::int64_t k) {
  for (const int transpose_a : {0, 1}) {
    for (const int transpose_b : {0, 1}) {
      t.add({"batched_matmul",
             {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}},
             {t.real(transpose_a != 0 ? Shape{2, 1, k, m} : Shape{2, 1, m, k}),
              t.real(transpose_b != 0 ? Shape{2, 1, n, k} : Shape{2, 1, k, n})},
             {t.result({2, 1, m, n})}});
    }
  }
}

}  // namespace

void add_algebra_cases(CaseTable& table) {
  add_pointwise(table);
  table.add({"convert_ids", {}, {table.ids({3, 7}, -5, 99999)}, {CaseTable::f32_result({3, 7})}});
  table.add({"convert_ids", {}, {table.f32({3, 7}, -4e9, 4e9)}, {{{DType::i32, {3, 7}}}}});
  const Attributes sparse{{"dimension", 1},
                          {"starts", Shape{0, 2, 2, 3}},
                          {"sources", Shape{3, 0, 3}},
                          {"weights", std::vector{0.5, 1.0, -2.0}}};
  for (const std::int64_t inner : {1, 19}) {
    table.add({"remap", sparse, {table.real({3, 4, inner})}, {table.result({3, 3, inner})}});
    for (const int maximum : {0, 1}) {
      for (const std::int64_t extent : {2, 25}) {
        table.add({"reduce",
                   {{"begin", 1}, {"end", 3}, {"maximum", maximum}},
                   {table.real({2, 3, extent, inner})},
                   {table.result({2, 1, 1, inner})}});
      }
    }
  }
  table.add({"softmax", {}, {table.real({3, 70}, 30)}, {table.result({3, 70})}});
  table.add({"softmax",
             {},
             {Operand::of({table.dtype, {2, 2}}, {-HUGE_VAL, 1, -HUGE_VAL, -HUGE_VAL})},
             {table.result({2, 2})}});
  add_batched_products(table, 17, 5, 35);
  if (table.large) add_batched_products(table, 512, 512, 64);
}

}  // namespace trainrun::testing
