// Prints the GFLOP/s that oneDNN's sgemm sustains, on all the cores that this process may use.

#include <dnnl.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace {

double median_rate(dnnl_dim_t m, dnnl_dim_t n, dnnl_dim_t k) {
  using Clock = std::chrono::steady_clock;
  const std::vector<float> a(m * k, 0.37F);
  const std::vector<float> b(k * n, -1.21F);
  std::vector<float> c(m * n);
  std::vector<double> rates;
  const auto end = Clock::now() + std::chrono::milliseconds(120);
  while (rates.size() < 5 || Clock::now() < end) {
    const auto start = Clock::now();
    if (dnnl_sgemm('N', 'N', m, n, k, 1, a.data(), k, b.data(), n, 0, c.data(), n) != dnnl_success) {
      throw std::runtime_error("dnnl_sgemm failed");
    }
    const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
    rates.push_back(2.0 * static_cast<double>(m * n * k) / elapsed.count());
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace

int main() {
  // The rate depends on the shape, and the best of a few stands for what the machine can do.
  std::printf("%.1f\n", std::max({median_rate(768, 768, 768), median_rate(2304, 768, 384),
                                  median_rate(1200, 1200, 1200)}));
}
