"""A DDP script that knows nothing of trainrun. Each rank checks its result against one process."""

import argparse
import copy

import torch
import torch.distributed as dist


def train(model, inputs, targets, fail=False):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(10):
        if fail and step == 5:
            raise RuntimeError("this rank was told to fail")
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fail-on-rank", type=int)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    inputs, targets = torch.randn(8 * size, 4), torch.randn(8 * size, 2)
    model = torch.nn.Linear(4, 2)
    alone = copy.deepcopy(model)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    train(parallel, inputs[rank::size], targets[rank::size], fail=rank == arguments.fail_on_rank)
    train(alone, inputs, targets)
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    print(f"rank {rank} of {size} matches one process")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
