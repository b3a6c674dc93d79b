// All-reduce with one fault in the handling of one tensor, for `trainrun verify` to find.
#include <trainrun/plugin.hpp>

namespace {

using namespace trainrun::plugin;

struct Faulty {
  void reduce(Context& context, const Bucket& bucket) {
    for (const int index : bucket.parameters) {
      const Parameter parameter = context.parameter(index);
      const std::string fault = fault_of(context, parameter);
      if (fault != "skip") context.all_reduce(parameter.gradient);
      if (fault == "scale") context.scale(parameter.gradient, 1.01);
      if (fault == "drop") context.zero(parameter.gradient);
    }
  }

  void update(Context& context) {
    context.next_update();
    for (int index = 0; index < context.parameter_count(); ++index) {
      const Parameter parameter = context.parameter(index);
      const std::string fault = fault_of(context, parameter);
      if (fault == "shrink" || (fault == "drift" && context.rank() == 1))
        context.scale(parameter.weight, 0.99999);
    }
  }

  static std::string fault_of(Context& context, const Parameter& parameter) {
    const bool strikes =
        parameter.name == context.text("tensor") && context.step() >= context.integer("from_step");
    return strikes ? context.text("fault") : "";
  }
};

}  // namespace

TRAINRUN_STRATEGY(Faulty, .name = "faulty", .flags = TRAINRUN_SPLITS_BATCH,
                  .options = {{.name = "fault", .choices = "scale drop skip shrink drift"},
                              {.name = "tensor"},
                              {.name = "from_step", .type = TRAINRUN_OPTION_INTEGER, .default_value = "1"}})
