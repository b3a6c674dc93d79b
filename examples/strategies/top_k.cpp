// Top-k sparsification with error feedback (Stich et al., 2018). Each worker sends only the largest elements
// of each gradient, and keeps the rest for later steps.
#include <cmath>
#include <trainrun/plugin.hpp>

using namespace trainrun::plugin;

class TopK {
 public:
  void start(Context& context) {
    std::int64_t all_kept = 0;
    for (int index = 0; index < context.parameter_count(); ++index) {
      const Parameter parameter = context.parameter(index);
      const std::int64_t count = parameter.gradient.count;
      const auto kept =
          static_cast<std::int64_t>(std::ceil(context.number("ratio") * static_cast<double>(count)));
      tensors_.push_back({parameter.gradient, context.keep(parameter.name, context.allocate(count)), kept});
      all_kept += kept;
    }
    values_ = context.allocate(all_kept * context.ranks());
    places_ = context.allocate(all_kept * context.ranks(), TRAINRUN_I32);
  }

  void reduce(Context& context, const Bucket& bucket) {
    std::int64_t share = 0;
    for (const int index : bucket.parameters) share += tensors_[index].kept;

    // The two lists hold each worker's share, and a share holds the bucket's tensors in turn.
    std::int64_t at = context.rank() * share;
    for (const int index : bucket.parameters) {
      const auto& [gradient, residual, kept] = tensors_[index];
      const Tensor values = values_.slice(at, at + kept), places = places_.slice(at, at + kept);
      context.combine(residual, 1, residual, 1, gradient);
      context.top_k(values, places, residual);
      context.add_at(residual, places, -1, values);
      at += kept;
    }
    const std::vector<std::int64_t> bounds = even_bounds(share * context.ranks(), context.ranks());
    context.all_gather(values_.slice(0, bounds.back()), bounds);
    context.all_gather(places_.slice(0, bounds.back()), bounds);

    context.zero(bucket.gradients);
    for (at = 0; at < bounds.back();) {
      for (const int index : bucket.parameters) {
        const auto& [gradient, residual, kept] = tensors_[index];
        context.add_at(gradient, places_.slice(at, at + kept), 1, values_.slice(at, at + kept));
        at += kept;
      }
    }
  }

 private:
  struct Compressed {
    Tensor gradient;
    Tensor residual;  // what has not been sent yet
    std::int64_t kept;
  };

  std::vector<Compressed> tensors_;
  Tensor values_, places_;
};

TRAINRUN_STRATEGY(TopK, .name = "top_k", .summary = "Sends the largest elements of each gradient.",
                  .flags = TRAINRUN_SPLITS_BATCH | TRAINRUN_INEXACT | TRAINRUN_REPLAYABLE,
                  .options = {{.name = "ratio",
                               .type = TRAINRUN_OPTION_NUMBER,
                               .default_value = "0.01",
                               .help = "Share of the elements to send",
                               .minimum = 1e-6,
                               .maximum = 1}})
