/* Prints the microseconds of Open MPI's all-reduce for each size in bytes, timed as `trainrun bench-comm`
 * does. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRounds = 7, kMostCalls = 2000 };

static double time_calls(float* data, int count, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (int call = 0; call < calls; ++call)
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  double seconds = (MPI_Wtime() - began) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int index = 1; index < argc; ++index) {
    const int count = atoi(argv[index]) / (int)sizeof(float);
    float* data = calloc(count, sizeof(float));
    time_calls(data, count, 1);
    const double fitting = 0.02 / time_calls(data, count, 1);
    const int calls = fitting < 1 ? 1 : fitting > kMostCalls ? kMostCalls : (int)fitting;
    double rounds[kRounds];
    for (int round = 0; round < kRounds; ++round) rounds[round] = time_calls(data, count, calls);
    qsort(rounds, kRounds, sizeof *rounds, compare);
    if (rank == 0) printf("%s %.2f\n", argv[index], 1e6 * rounds[kRounds / 2]);
    free(data);
  }
  return MPI_Finalize();
}
