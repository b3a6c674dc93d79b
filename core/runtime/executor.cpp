#include "core/runtime/executor.h"
#include "core/base/activity.h"

namespace trainrun {
namespace {

using Kind = Instruction::Kind;

void* resolve(const Address& address, const Program& program, const ProgramMemory& memory) {
  switch (address.storage) {
    case Storage::temporary:
      return memory.arena + address.offset;
    case Storage::inputs:
      return memory.batch + memory.block->inputs(address.index);
    case Storage::labels:
      return memory.batch + memory.block->labels(address.index);
    case Storage::batch:
      return memory.batch + BatchBlock::state(address.index);
    case Storage::totals:
      return memory.batch + BatchBlock::kTotals;
    case Storage::parameter:
      return memory.weights->operand(address.index);
    case Storage::gradient:
      return memory.gradients + program.gradient_offsets[address.index];
    case Storage::row_ids:
      return reinterpret_cast<std::byte*>(memory.row_lists[address.index].ids) + address.offset;
    case Storage::rows:
      return reinterpret_cast<std::byte*>(memory.row_lists[address.index].rows) + address.offset;
  }
  return nullptr;
}

}  // namespace

void enqueue_transfer(const Transfer& transfer, Communicator& group, Stream& stream, const void* source,
                      void* target) {
  const TensorSpec& spec = transfer.spec;
  switch (transfer.kind) {
    case Transfer::Kind::all_reduce:
      group.all_reduce(stream, source, target, spec.count(), spec.dtype, Reduction::sum);
      break;
    case Transfer::Kind::all_gather:
      group.all_gather(stream, source, target, transfer.offsets, spec.dtype);
      break;
    case Transfer::Kind::reduce_scatter:
      group.reduce_scatter(stream, source, target, transfer.offsets, spec.dtype, Reduction::sum);
      break;
    case Transfer::Kind::send:
      group.send(stream, source, spec.bytes(), transfer.peer);
      break;
    case Transfer::Kind::receive:
      group.receive(stream, target, spec.bytes(), transfer.peer);
      break;
  }
}

Executor::Executor(RankRuntime& runtime, const Program& program, const ProgramMemory& memory)
    : runtime_(runtime),
      program_(program),
      outputs_(memory.outputs),
      transfer_done_(program.transfers.size()) {
  for (const KernelSpec& spec : program.kernels) kernels_.push_back(&runtime.kernel(spec));
  for (const Instruction& instruction : program.instructions) {
    for (const Address& address : instruction.operands)
      operands_.push_back(resolve(address, program, memory));
  }
  for (std::unique_ptr<Event>& event : transfer_done_) event = runtime.device().make_event();
}

void Executor::enqueue(const Reducer& reduce) {
  Stream& compute = runtime_.compute();
  void* const* operands = operands_.data();
  for (const Instruction& instruction : program_.instructions) {
    switch (instruction.kind) {
      case Kind::launch:
        compute.launch(*kernels_[instruction.index], operands);
        break;
      case Kind::transfer:
        start_transfer(instruction.index, operands);
        break;
      case Kind::wait:
        compute.wait(*transfer_done_[instruction.index]);
        break;
      case Kind::reduce_bucket:
        runtime_.order(compute, runtime_.collectives());
        reduce(instruction.index);
        break;
      case Kind::copy_output:
        compute.copy(outputs_ + instruction.index * program_.output.bytes(), operands[0],
                     program_.output.bytes());
        break;
    }
    operands += instruction.operands.size();
    activity::advance();
  }
  if (!program_.buckets.empty()) runtime_.order(runtime_.collectives(), compute);
}

void Executor::start_transfer(int index, void* const* operands) {
  const Transfer& transfer = program_.transfers[index];
  Stream& stream = transfer.is_message() ? runtime_.messages() : runtime_.collectives();
  // Even a receive waits: its buffer may still be in use under an earlier name.
  runtime_.order(runtime_.compute(), stream);
  enqueue_transfer(transfer, runtime_.axis_group(transfer.axis), stream, operands[0],
                   operands[transfer.is_message() ? 0 : 1]);
  stream.record(*transfer_done_[index]);
}

}  // namespace trainrun
