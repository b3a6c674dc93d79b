#include <random>

#include "core/io/npy.h"
#include "tests/e2e/new_job/new_job_fixture.h"

namespace trainrun::testing {
namespace {

TEST_F(NewJob, ReadsATableWithoutAHeaderAndTheTestFileBesideIt) {
  const auto row = [](const char* stop) {
    return [stop](int i) {
      return fmt::format("{}, {}, {}{}", 20 + i * 7 % 41, i % 3 == 0 ? "clerk" : "cook",
                         i % 3 == 0 ? ">5" : "<=5", stop);
    };
  };
  folder_.write("census/a.data", rows(300, row("")));
  folder_.write("census/a.test", "|a title\n" + rows(90, row(".")));
  folder_.write("census/a.names", "What the columns mean.");
  for (const char* data : {"census", "census/a.data"}) {
    const Config job = job_for(data);
    EXPECT_EQ(job["data"]["eval"].text(), "census/a.test");
    EXPECT_THAT(texts_in(job["data"]["positive"]), ElementsAre(">5", ">5."));
    EXPECT_THAT(texts_in(job["data"]["categorical"]), ElementsAre("column2"));
  }
  const Evaluation evaluation = train();
  EXPECT_EQ(evaluation.samples, 90);
  EXPECT_EQ(evaluation.accuracy, 1);
}

TEST_F(NewJob, PredictsLargeQuantitiesOfASpreadsheet) {
  folder_.write("houses.csv", "Sales;;;\r\nid;area;rooms;price\r\n" + rows(300, [](int i) {
                                const int area = 40 + i * 37 % 100;
                                return fmt::format("{};{},5;{};{}\r", i, area,
                                                   i % 9 == 0 ? "NA" : std::to_string(i % 4), 3000 * area);
                              }) + "Total;;;\r\n");
  const Config job = job_for("houses.csv");
  EXPECT_EQ(job["loss"].text(), "mse");
  EXPECT_EQ(job["data"]["decimal"].text(), "comma");
  EXPECT_THAT(texts_in(job["data"]["numeric"]), ElementsAre("area", "rooms"));
  // The variance of the prices, which their mean would get as its loss, is 7.5e9.
  EXPECT_LT(train({}).loss, 7.5e8);
  EXPECT_EQ(job_for("houses.csv", {"--label", "Rooms"})["loss"].text(), "cross_entropy");
}

TEST_F(NewJob, TakesAColumnForTheTextOnlyIfItIsOneOrNothingElseIsUsable) {
  const auto has_text = [&](const std::function<std::string(int)>& comment, bool has_age = true) {
    folder_.write("t.csv", "id,age,comment,bought\n" + rows(60, [&](int i) {
                             return fmt::format("{},{},{},{}", i, has_age ? i % 7 : 1, comment(i), i % 2);
                           }));
    return job_for("t.csv")["data"]["text"].present();
  };
  const auto remark = [](int i) { return i % 5 == 0 ? "ok" : ""; };
  const auto sentence = [](int i) { return fmt::format("it came {} days later than they had said", i); };
  EXPECT_FALSE(has_text(remark));
  EXPECT_FALSE(has_text([&](int i) { return i % 5 == 0 ? sentence(i) : ""; }));
  EXPECT_TRUE(has_text(sentence));
  EXPECT_TRUE(has_text([](int i) { return i % 3 == 0 ? "ok" : "bad"; }, false));
}

TEST_F(NewJob, KeepsNamesAndPathsAsText) {
  const std::vector<std::string> pieces{"a",     ": ", " #", "\"",     "'",    "\\", "\n", "null",
                                        "1e3",   "no", "[",  "}",      ",",    "&",  "*",  "!",
                                        "$HOME", "~",  "é",  "\u2028", "\x1b", "- ", "%"};
  std::mt19937 random(7);
  for (int trial = 0; trial < 12; ++trial) {
    std::vector<std::string> names;
    std::string header;
    for (int column = 0; column < 7; ++column) {
      std::string name = column == 0 ? pieces[trial % 3 + 7] : "";
      for (int piece = 0; column > 0 && piece < 6; ++piece) name += pieces[random() % pieces.size()];
      names.push_back(column == 0 ? name : fmt::format("{}{}{}", "!&*[{>|"[column], name, column));
      header += column == 0 ? "\"" : ",\"";
      for (const char letter : names.back())
        header += letter == '"' ? std::string("\"\"") : std::string(1, letter);
      header += '"';
    }
    const std::string file = fmt::format("~{}\noutput: x {}.csv", names[1], trial);
    folder_.write(file, header + '\n' + rows(20, [](int i) {
                          return fmt::format("{0},{0},{0},{0},{0},{0},c{1}", i, i % 2);
                        }));
    const Config job = job_for(file);
    EXPECT_THAT(job.keys(), UnorderedElementsAre("data", "model", "loss", "optimizer", "train"));
    EXPECT_TRUE(fs::equivalent(job["data"]["train"].path(), folder_ / file));
    EXPECT_EQ(job["data"]["label"].text(), names.back());
    names.pop_back();
    EXPECT_EQ(texts_in(job["data"]["numeric"]), names);
    for (const char* raw : {"\x1b", "\u2028"})
      EXPECT_EQ(read_text(folder_ / "job.yml").find(raw), std::string::npos);
  }
}

TEST_F(NewJob, PairsArraysByTheirNames) {
  for (const auto& [part, count] : {std::pair{"train", 200}, {"test", 50}}) {
    std::vector<float> inputs;
    std::vector<std::int32_t> labels;
    for (int i = 0; i < count; ++i) {
      inputs.insert(inputs.end(), {1e6F + static_cast<float>(i % 3), static_cast<float>(i)});
      labels.push_back(i % 3);
    }
    fs::create_directories(folder_ / "arrays");
    write_npy(folder_ / fmt::format("arrays/X_{}.npy", part), {count, 2}, inputs);
    write_npy(folder_ / fmt::format("arrays/y_{}.npy", part), {count}, labels);
  }
  for (const char* data : {"arrays", "arrays/X_train.npy"})
    EXPECT_EQ(job_for(data)["data"]["eval"]["labels"].text(), "arrays/y_test.npy");
  EXPECT_EQ(train().accuracy, 1);

  fs::create_directory(folder_ / "ids");
  write_npy(folder_ / "ids/ids.npy", {20, 4}, std::vector<std::int32_t>(80, 41));
  EXPECT_EQ(job_for("ids")["model"]["vocab_size"].text(), "42");
}

TEST_F(NewJob, ReadsIdxFilesAndArchives) {
  std::string images("\0\0\x08\x03\0\0\0\x14\0\0\0\x08\0\0\0\x08", 16);
  std::string labels("\0\0\x08\x01\0\0\0\x14", 8);
  for (int i = 0; i < 20; ++i) {
    images += std::string(64, static_cast<char>(i % 2 * 100));
    labels += static_cast<char>(i % 2);
  }
  folder_.write("digits/train-images-idx3-ubyte", images);
  folder_.write("digits/train-labels-idx1-ubyte", labels);
  EXPECT_EQ(job_for("digits")["data"]["format"].text(), "idx");
  EXPECT_EQ(train({"train.steps=20"}).accuracy, 1);
  const Config job = job_for(source_dir() / "tests/core/onnx/fixtures/matcher.npz");
  EXPECT_EQ(job["data"]["train"]["labels"]["array"].text(), "labels");
}

TEST_F(NewJob, FindsClassFoldersWithinTrainAndTest) {
  const std::string image = read_text(source_dir() / "tests/core/data/fixtures/bilevel.png");
  for (const char* name :
       {"train/cat/1.png", "train/dog/1.png", "test/cat/1.png", "train/dog/2.png", "train/dog/3.png"})
    folder_.write(fs::path("pets") / name, image);
  const Config job = job_for("pets");
  EXPECT_EQ(job["data"]["eval"].text(), "pets/test");
  EXPECT_EQ(job["data"]["channels"].text(), "1");
  EXPECT_EQ(train({"train.steps=1"}).samples, 1);
  EXPECT_TRUE(job_for("pets/train")["data"]["eval_fraction"].present());
}

TEST_F(NewJob, NeverTakesTrainAndTestForClasses) {
  const std::string image = read_text(source_dir() / "tests/core/data/fixtures/bilevel.png");
  for (const char* name :
       {"camel/TrainSet/cat/1.png", "camel/TrainSet/dog/1.png", "camel/TestSet/cat/1.png",
        "stray/train/cat/1.png", "stray/train/dog/1.png", "stray/train/preview.png", "stray/val/cat/1.png",
        "flat/train/1.png", "flat/test/1.png", "vehicles/train/1.png", "vehicles/train/2.png",
        "vehicles/train/3.png", "vehicles/car/1.png", "vehicles/car/2.png"})
    folder_.write(name, image);
  EXPECT_EQ(job_for("camel")["data"]["eval"].text(), "camel/TestSet");
  EXPECT_TRUE(fails_with(new_job("stray"), 2, {"preview.png: has no class"}));
  EXPECT_TRUE(fails_with(new_job("flat"), 2, {"train: its images have no classes"}));
  EXPECT_EQ(job_for("vehicles")["data"]["train"].text(), "vehicles");
}

TEST_F(NewJob, TellsTheKindsOfTextApart) {
  struct Case {
    std::string file, header, record, format, more_keys;
  };
  for (
      const Case& each : std::vector<Case>{
          {"a.csv", "says,topic\n", "\"my card, number {0}; is | lost\",t{1}", "csv",
           ", task: classification"},
          {"b.jsonl", "", R"({{"id": {0}, "text": "a film of {0} parts", "label": {1}}})", "jsonl",
           ", task: classification"},
          {"c.jsonl", "",
           R"({{"messages": [{{"role": "user", "content": "{0}"}}, {{"role": "assistant", "content": "{1}"}}]}})",
           "chat"},
          {"d.jsonl", "", R"({{"prompt": "{0}", "chosen": "a", "rejected": "b{1}"}})", "chat"},
          {"e.jsonl", "", R"({{"prompt": "{0}", "completion": "{1}"}})", "jsonl"},
          {"f.jsonl", "", R"({{"story": "it was day {0} of {1}"}})", "jsonl"},
          {"g.tsv", "english\tgerman\n", "I have {0} cats\tIch habe {0} Katzen {1}", "chat"},
          {"h.csv", "question,answer\n", "what is {0},{1}", "chat"}}) {
    SCOPED_TRACE(each.file);
    folder_.write(each.file, each.header + rows(20, [&](int i) {
                               return fmt::format(fmt::runtime(each.record), i, i % 2);
                             }));
    const Config job = job_for(each.file);
    EXPECT_EQ(job["data"]["format"].text(), each.format);
    EXPECT_EQ(job["model"]["task"].present(), !each.more_keys.empty());
    EXPECT_EQ(job["loss"].present(), each.file == "d.jsonl");
    EXPECT_GT(train(with_tiny_model(each.more_keys)).loss, 0);
  }
  folder_.write("play.txt", rows(40, [](int i) {
                  return i % 2 == 0 ? "First Citizen:" : "Before we proceed, hear me speak.";
                }));
  EXPECT_EQ(job_for("play.txt")["data"]["format"].text(), "text");
  folder_.write("poem.txt", rows(40, [](int i) {
                  return fmt::format("the night {0} is long, the day {0} is short", i);
                }));
  EXPECT_EQ(job_for("poem.txt")["data"]["format"].text(), "text");
  folder_.write("c.jsonl", R"({"messages": [{"role": "user", "content": "?"}]})"
                           "\n" +
                               read_text(folder_ / "c.jsonl"));
  EXPECT_EQ(job_for("c.jsonl")["data"]["format"].text(), "chat");
}

TEST_F(NewJob, NamesTheDataFromTheFolderOfTheJobAndReplacesNothing) {
  folder_.write("t.csv", "x,y\n" + rows(20, [](int i) { return fmt::format("{},{}", i, i % 2); }));
  folder_.write("jobs/mine.yml", "mine");
  fs::create_symlink("absent.yml", folder_ / "jobs/link.yml");
  for (const char* taken : {"jobs/mine.yml", "jobs/link.yml", "t.csv"})
    EXPECT_TRUE(fails_with(new_job("t.csv", {"--output", taken}), 2, {"exists already"}));
  EXPECT_EQ(read_text(folder_ / "jobs/mine.yml"), "mine");
  EXPECT_THAT(new_job("t.csv", {"--output", "jobs/new.yml"}).out,
              HasSubstr("\"y\" is the column to predict"));
  EXPECT_EQ(Config::load({folder_ / "jobs/new.yml"}, {})["data"]["train"].text(), "../t.csv");
}

TEST_F(NewJob, SaysWhyThereIsNoJob) {
  folder_.write("empty.csv", "");
  folder_.write("t.csv", "size,kind\n1,a\n2,b\n");
  folder_.write("spam.tsv", rows(20, [](int i) { return fmt::format("s{}\tcall me at {} now", i % 2, i); }));
  folder_.write("t.parquet", std::string("PAR1\x15\xff\0", 7));
  folder_.write("none/notes.pdf", "");
  EXPECT_TRUE(fails_with(new_job("absent.csv"), 2, {"no such file"}));
  EXPECT_TRUE(fails_with(new_job("empty.csv"), 2, {"is empty"}));
  EXPECT_TRUE(fails_with(new_job("t.csv", {"--label", "knid"}), 2, {"Did you mean 'kind'"}));
  EXPECT_TRUE(fails_with(new_job("spam.tsv"), 2, {"no header"}));
  EXPECT_TRUE(fails_with(new_job("t.parquet"), 2, {"Parquet"}));
  EXPECT_TRUE(fails_with(new_job("none"), 2, {"holds no tables"}));
  EXPECT_FALSE(fs::exists(folder_ / "job.yml"));
}

}  // namespace
}  // namespace trainrun::testing
