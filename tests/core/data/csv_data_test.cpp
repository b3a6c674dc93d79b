#include <bit>
#include <cmath>
#include <random>
#include <set>

#include "core/data/run_data.h"
#include "tests/core/data/data_fixture.h"

namespace trainrun::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;

constexpr std::string_view kClean = "age,job,pay\n10,cook,low\n30,baker,high\n10,baker,low\n30,cook,high\n";
const std::string kFeatures = "label: pay, categorical: [job], numeric: [age]";
const std::string kJob = "format: csv, train: a.csv, " + kFeatures;

std::int32_t bits(float value) { return std::bit_cast<std::int32_t>(value); }

// Each sample's input, and then its class.
std::vector<Ints> rows_of(const Dataset& data) {
  std::vector<Ints> rows;
  for (std::int64_t index = 0; index < data.size(); ++index) {
    rows.push_back(input_of<std::int32_t>(data, index));
    rows.back().push_back(label_of(data, index)[0]);
  }
  return rows;
}

const std::vector<Ints> kCleanRows{{2, bits(-1), 1}, {1, bits(1), 0}, {1, bits(-1), 1}, {2, bits(1), 0}};

class CsvData : public DataTest {
 protected:
  CsvData() { needs_.table = std::make_shared<TableFields>(); }

  Data read(std::string_view content, const std::string& more_keys = "") const {
    dir_.write("a.csv", content);
    return open(kJob + more_keys);
  }
  auto reading(const std::string& content, const std::string& more_keys = "") const {
    return [=, this] { read(content, more_keys); };
  }
  auto opening(const std::string& keys) const {
    return [=, this] { open(keys); };
  }
  void save_run(const Data& data) const {
    for (const DataArtifact& artifact : data.artifacts) dir_.write("run/" + artifact.name, artifact.content);
  }
};

TEST_F(CsvData, SortsCategoriesAndClassesAndStandardisesNumbers) {
  const Data data = read(kClean);
  EXPECT_EQ(rows_of(*data.train), kCleanRows);
  EXPECT_THAT(data.train->warnings(), IsEmpty());
  EXPECT_EQ(needs_.table->category_rows, 3);
  EXPECT_EQ(needs_.table->scores, 2);
}

TEST_F(CsvData, FilesAsPeopleSaveThemGiveTheCleanResult) {
  for (const std::string_view content :
       {"age;job;pay\r\n10;cook;low\r\n30;baker;high\r\n10;baker;low\r\n30;cook;high",
        "\xEF\xBB\xBF\"age\"\t\"job\"\t\"pay\"\n10\tcook\tlow\n30\tbaker\thigh\n10\tbaker\tlow\n30\tcook\thig"
        "h\n",
        "Pay, by age\n\nAGE , Job, PAY\n 10, \"cook\" , "
        "low\n\n30,baker,high\n,,\n1e1,baker,low\n+30.0,cook,high\n\n",
        "sep=|\rpay|note|job|age|\rlow|\"a|\n\"\"b\"|cook|10|\rhigh|5'1\"|baker|30\rlow||baker|10||\rhigh||"
        "cook|30\r",
        "pay,,\n,age,job,pay\n0,10,cook\u00a0,low\n1,30,baker,high\n,age,job,pay\n0,10,baker,low\n1,30,cook,"
        "high\n"}) {
    EXPECT_EQ(rows_of(*read(content).train), kCleanRows) << content;
  }
}

TEST_F(CsvData, AnyTextSurvivesQuoting) {
  std::mt19937 random(3);
  for (const char separator : {',', ';', '\t'}) {
    std::vector<std::string> jobs;
    std::string content = fmt::format("age{0}job{0}pay\n", separator);
    for (int row = 0; row < 200; ++row) {
      std::string job = "<";
      std::string quoted = "\"<";
      for (auto length = random() % 4; length > 0; --length) {
        job += ",;\t\n\" a"[random() % 7];
        quoted.append(job.back() == '"' ? 2 : 1, job.back());
      }
      jobs.push_back(job + '>');
      content += fmt::format("1{0}{1}>\"{0}{2}\n", separator, quoted, row % 2);
    }
    const std::set<std::string> sorted(jobs.begin(), jobs.end());
    const std::vector<Ints> rows = rows_of(*read(content).train);
    ASSERT_EQ(rows.size(), jobs.size());
    for (std::size_t row = 0; row < rows.size(); ++row)
      EXPECT_EQ(rows[row][0], 1 + std::distance(sorted.begin(), sorted.find(jobs[row])));
  }
}

TEST_F(CsvData, ColumnsNameAFileWithoutAHeader) {
  const std::string columns = ", columns: [age, job, pay]";
  const Data data =
      read("|1x3 Cross validator\n10, cook, low\n30, baker, high\n10, baker, low\n30, cook, high\n", columns);
  EXPECT_EQ(rows_of(*data.train), kCleanRows);
  EXPECT_THAT(data.train->warnings(), ElementsAre(HasSubstr("a.csv:1: took this line for a title")));
  EXPECT_EQ(rows_of(*read(kClean, columns).train), kCleanRows);
  EXPECT_THAT(reading("10,cook\n30,baker,high\n", columns),
              refuses("a.csv:1: column 3 ('pay'): the row is short"));
}

TEST_F(CsvData, ReadsListsPatternsAndGzipWithColumnsInAnyOrder) {
  dir_.write("part1.csv", "age,job,pay\n10,cook,low\n");
  write_gzipped("part2.csv.gz", "pay;age;job\nhigh;30;baker\nlow;10;baker\n");
  dir_.write("last.csv", "job\tage\tpay\ncook\t30\thigh\n");
  EXPECT_EQ(rows_of(*open("format: csv, train: ['part*', last.csv], " + kFeatures).train), kCleanRows);
}

TEST_F(CsvData, ABadRowIsNamedByFileLineAndColumn) {
  const std::string top = "age,job,pay\n10,\"two\nlines\",low\n\n";
  const std::pair<std::string, std::string> cases[] = {
      {"ten,cook,low", "column 1 ('age'): 'ten' is not a number"},
      {"$5,cook,low",
       "column 1 ('age'): '$5' is not a number. Correct it, or if it stands for no value, list it in "
       "'data.missing'. To read thousands marks"},
      {"NaN,cook,low", "column 1 ('age'): 'NaN' is not a number"},
      {"1e39,cook,low", "column 1 ('age'): '1e39' is not a number"},
      {"\"1,5\",cook,low", "column 1 ('age'): '1,5' is not a number. If the comma is a decimal mark"},
      {"10,cook", "column 3 ('pay'): the row is short"},
      {"10,cook,low,x", "column 4: the row is long"},
      {"10,cook,", "column 3 ('pay'): the row has no label"},
      {"10,\"co\"ok,low", "column 2 ('job'): a quotation mark"}};
  for (const auto& [row, message] : cases) {
    const std::string content = top + row + "\n30,cook,high\n";
    EXPECT_THAT(reading(content), refuses("a.csv:5: " + message));
    const Data data = read(content, ", max_bad_rows: 1");
    EXPECT_EQ(data.train->size(), 2);
    EXPECT_THAT(data.train->warnings(), ElementsAre(HasSubstr("a.csv:5: " + message)));
    EXPECT_THAT(reading(content + row, ", max_bad_rows: 1"),
                refuses("a.csv:7: " + message, "one bad row more"));
  }
  EXPECT_THAT(reading(top + "10,\"cook,low\n30,cook,high\n", ", max_bad_rows: 9"),
              refuses("a.csv:5:", "not closed"));
}

TEST_F(CsvData, EveryRowThatIsLeftOutIsListedEvenFromTheCache) {
  std::string content(kClean);
  for (int row = 0; row < 30; ++row) content += "x,cook,low\n";
  read(content, ", max_bad_rows: 30");
  const Data data = open(kJob + ", max_bad_rows: 30");
  EXPECT_THAT(first_warnings(data), ::testing::AllOf(HasSubstr("a.csv:6:"), HasSubstr("and 20 more")));
  EXPECT_EQ(data.artifacts.back().name, "data_warnings.txt");
  EXPECT_EQ(std::ranges::count(data.artifacts.back().content, '\n'), 30);
}

TEST_F(CsvData, AMisfitHeaderOrJobNamesTheCause) {
  EXPECT_THAT(reading(""), refuses("a.csv: is empty"));
  EXPECT_THAT(reading("age,job,pay\n"), refuses("no rows"));
  EXPECT_THAT(reading("10,cook,low\n"), refuses("'data.columns'"));
  EXPECT_THAT(reading("age,jobs,pay\n"),
              refuses("a.csv:1: the header has no column 'job'. Did you mean 'jobs'?"));
  EXPECT_THAT(reading("age,JOB,Job,pay\n"), refuses("more than one column 'job'"));
  EXPECT_THAT(reading("age,job,pay\n1,a,low\n"), refuses("every training row has the label 'low'"));
  EXPECT_THAT(reading(std::string(70000, ',') + "a"), refuses("limit of 65536 columns"));
  const std::string clean(kClean);
  EXPECT_THAT(reading(clean, ", positive: rich"), refuses("'data.positive' matches no label"));
  EXPECT_THAT(reading(clean, ", crosses: [[job, age]]"), refuses("'data.categorical' does not list"));
  EXPECT_THAT(reading(clean, ", columns: [age, work, pay]"), refuses("has no column 'job'"));
  EXPECT_THAT(opening("format: csv, train: a.csv, label: pay, categorical: [pay]"),
              refuses("give the answer away"));
  EXPECT_THAT(
      opening("format: csv, train: a.csv, label: pay, categorical: [job, age], hash_buckets: 2000000000"),
      refuses("Use fewer buckets"));
  needs_.table = nullptr;
  EXPECT_THAT(reading(clean), refuses("needs the model wide_deep"));
}

TEST_F(CsvData, EvaluationIsReadAsTrainingWasLearnt) {
  dir_.write("b.csv", "age,job,pay\n50,judge,high\n,cook,low\n?,,low\n");
  EXPECT_THAT(rows_of(*read(kClean, ", eval: b.csv, missing: ['?']").eval),
              ElementsAre(Ints{0, bits(3), 0}, Ints{2, 0, 1}, Ints{0, 0, 1}));
  dir_.write("b.csv", "age,job,pay\n50,COOK,high\n");
  EXPECT_THAT(read(kClean, ", eval: b.csv").eval->warnings(),
              ElementsAre(HasSubstr("none of its categories")));
}

TEST_F(CsvData, WarnsOfAnEmptyColumnAndOfSeveralNegativeLabels) {
  EXPECT_THAT(read("age,job,pay\n,cook,low\n,,high\n,cook,hihg\n", ", positive: high").train->warnings(),
              ElementsAre(HasSubstr("count as negative: 'low', 'hihg'"), HasSubstr("'age' has no value")));
}

TEST_F(CsvData, WarnsOfClassesThatLookLikeOne) {
  EXPECT_THAT(read(std::string(kClean) + "10,cook,Low.\n").train->warnings(),
              ElementsAre(HasSubstr("the labels 'Low.' and 'low' are two classes")));
}

TEST_F(CsvData, NothingIsLearntFromTheHeldOutTail) {
  const Data data = read(std::string(kClean) + "50,judge,high\n", ", eval_fraction: 0.2, shuffle: false");
  EXPECT_EQ(rows_of(*data.train), kCleanRows);
  EXPECT_THAT(rows_of(*data.eval), ElementsAre(Ints{0, bits(3), 0}));
  EXPECT_THAT(reading(std::string(kClean) + "50,judge,vast\n", ", eval_fraction: 0.2, shuffle: false"),
              refuses("a.csv:6: column 3 ('pay'): the label 'vast' was never seen in training"));
}

TEST_F(CsvData, AnotherSpellingOfThePositiveLabelIsNeverTakenForANegative) {
  const std::string clean(kClean);
  dir_.write("b.csv", "age,job,pay\n10,cook,low.\n10,cook,high.\n");
  EXPECT_THAT(reading(clean, ", eval: b.csv, positive: high, max_bad_rows: 5"),
              refuses("b.csv:3: column 3 ('pay'): the label 'high.'", "add it to 'data.positive'"));
  EXPECT_THAT(reading(clean + "10,cook,HIGH\n", ", positive: high"), refuses("a.csv:6:", "add it to"));
  const Data data = read(kClean, ", eval: b.csv, positive: [high, high.]");
  EXPECT_THAT(rows_of(*data.eval), ElementsAre(Ints{2, bits(-1), 0}, Ints{2, bits(-1), 1}));

  dir_.write("b.csv", "age,job,pay\n10,cook,maybe\n10,cook,low\n");
  EXPECT_THAT(reading(clean, ", eval: b.csv, positive: high"), refuses("b.csv:2:", "never seen in training"));
  EXPECT_EQ(read(kClean, ", eval: b.csv, positive: high, max_bad_rows: 1").eval->size(), 1);
}

TEST_F(CsvData, HashedAndCrossedColumnsGetRowsOfTheirOwn) {
  std::string content = "age,job,pay\n";
  for (int row = 0; row < 600; ++row) content += fmt::format("{},j{},{}\n", row % 3, row % 100, row % 2);
  dir_.write("a.csv", content);
  const Data data = open(
      "format: csv, train: a.csv, label: pay, categorical: [age, job], hash_buckets: {job: 7}, "
      "crosses: [[age, job]], cross_buckets: 100000");
  std::set<std::int32_t> ages, jobs, crossed;
  const std::vector<Ints> rows = rows_of(*data.train);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    EXPECT_EQ(rows[row], rows[row % 300]);
    ages.insert(rows[row][0]);
    jobs.insert(rows[row][1]);
    crossed.insert(rows[row][2]);
  }
  EXPECT_THAT(ages, ElementsAre(1, 2, 3));
  EXPECT_THAT(jobs, ElementsAre(4, 5, 6, 7, 8, 9, 10));
  EXPECT_EQ(crossed.size(), 3 * 7);
  EXPECT_TRUE(*crossed.begin() >= 11 && *crossed.rbegin() < 11 + 100000);
}

TEST_F(CsvData, EveryOtherColumnIsANumberByDefault) {
  needs_ = {.targets = {{kLabels, Field::Kind::real}}};
  dir_.write("a.csv", ";x;Y;z\n0;-1,7182818;0,5;7\n1;1,7182818;-2;7\n2;6,3890561;1;7\n");
  const Config job = section("format: csv, train: a.csv, label: y, decimal: comma, log1p: [x]");
  const Data data = open_data(job, needs_);
  // log1p gives -1, 1 and 2, whose mean is 2/3 and whose variance is 14/9.
  EXPECT_THAT(input_of(*data.train, 0), Pointwise(FloatNear(1e-6), Floats{-5 / std::sqrt(14.0F), 0}));
  EXPECT_THAT(label_of<float>(*data.train, 0), ElementsAre(0.5));
  EXPECT_EQ(job["numeric"].items().size(), 2);
}

TEST_F(CsvData, NumberedClassesKeepTheirOrder) {
  const Data data = read("age,job,pay\n1,a,10\n1,a,9.0\n1,a,9\n1,a,-1\n");
  EXPECT_THAT(rows_of(*data.train), ElementsAre(Ints{1, 0, 2}, Ints{1, 0, 1}, Ints{1, 0, 1}, Ints{1, 0, 0}));
  EXPECT_THAT([&] { data.train->check_classes(0, 10); }, refuses("has 3 classes", "{linear: 3}"));
  needs_.targets[0].kind = Field::Kind::binary;
  EXPECT_THAT(opening(kJob), refuses("a.csv:2:", "not a number from 0 to 1", "'data.positive'"));
}

TEST_F(CsvData, NewInputsNeedOnlyTheRunsFolderAndNoLabels) {
  save_run(read(kClean, ", positive: high"));
  std::filesystem::remove(dir_ / "a.csv");
  const auto inputs = [&](std::string_view content, const std::string& more_keys = "") {
    return open_new_inputs(section(kJob + ", positive: high" + more_keys), needs_, dir_ / "run",
                           dir_.write("new.csv", content));
  };
  const std::vector<Ints> expected{{2, bits(3), kIgnoredLabel}, {0, 0, kIgnoredLabel}};
  const NewInputs plain = inputs("Job;Age\ncook;50\njudge;\n");
  EXPECT_EQ(rows_of(*plain.samples), expected);
  EXPECT_THAT(plain.class_names, ElementsAre("low", "high"));
  for (const char* content : {"50,cook\n,judge\n", "50,cook,what\n,judge,\n", "job,age\ncook,50\njudge,\n"})
    EXPECT_EQ(rows_of(*inputs(content, ", columns: [age, job, pay]").samples), expected) << content;
  EXPECT_THAT([&] { inputs("job,age\ncook,1\ncook,old\n", ", max_bad_rows: 5"); },
              refuses("new.csv:3: column 2"));
}

TEST_F(CsvData, AnEarlierRunsEncodingServesNewTrainingData) {
  save_run(read(kClean));
  const std::string saved = ", encoding: run/columns.json";
  EXPECT_THAT(rows_of(*read("age,job,pay\n50,cook,low\n", saved).train), ElementsAre(Ints{2, bits(3), 1}));
  EXPECT_THAT(opening(kJob + saved + ", log1p: true"), refuses("columns.json: it has"));
  dir_.write("run/columns.json", R"({"labels": 3})");
  EXPECT_THAT(opening(kJob + saved), refuses("not a columns.json that trainrun wrote"));
}

TEST_F(CsvData, IsParsedOnceAndAgainWhenItChanges) {
  const std::uint64_t fingerprint = read(kClean).train->fingerprint();
  const auto times = [&] {
    std::set<std::filesystem::file_time_type> all;
    for (const auto& entry : cache_entries()) all.insert(std::filesystem::last_write_time(entry));
    return all;
  };
  const auto before = times();
  EXPECT_EQ(open(kJob + ", shuffle: false").train->fingerprint(), fingerprint);
  EXPECT_EQ(times(), before);
  EXPECT_NE(read(std::string(kClean) + "1,cook,low\n").train->fingerprint(), fingerprint);
}

TEST_F(CsvData, ALargeTableIsShuffledAWindowOfBlocksAtATime) {
  constexpr std::int64_t kRows = 200'003;
  constexpr std::int64_t kBlock = (1 << 20) / 16 / 1024;
  std::string content = "age,job,pay\n";
  for (std::int64_t row = 0; row < kRows; ++row) content += row % 2 == 0 ? "1,a,0\n" : "2,b,1\n";
  const Data data = read(content, ", shuffle_mib: 1");
  std::vector<bool> seen(kRows);
  std::set<std::int64_t> first_blocks, window_blocks;
  for (std::int64_t position = 0; position < kRows; ++position) {
    const std::int64_t index = data.train->shuffled(position, 5, 2);
    seen.at(index) = true;
    if (position < 100) first_blocks.insert(index / kBlock);
    if (position < 1024 * kBlock) window_blocks.insert(index / kBlock);
  }
  EXPECT_EQ(std::ranges::count(seen, true), kRows);
  EXPECT_EQ(window_blocks.size(), 1024);
  EXPECT_GT(*window_blocks.rbegin(), 2000);
  EXPECT_GT(first_blocks.size(), 80);
  EXPECT_NE(data.train->shuffled(0, 5, 2), data.train->shuffled(0, 5, 3));
}

}  // namespace
}  // namespace trainrun::testing
