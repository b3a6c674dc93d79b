// Tables as people save them.
#include <array>

#include "tests/e2e/new_job/new_job_fixture.h"

namespace trainrun::testing {
namespace {

using ::testing::Not;

class SavedTable : public NewJob {
 protected:
  void write(const std::string& header, const std::function<std::string(int)>& row,
             const char* file = "t.csv") {
    folder_.write(file, header + '\n' + rows(120, row));
  }
  // A number that is neither a row's own, nor tells its parity.
  static int area(int row) { return 40 + row * row % 53; }
};

TEST_F(SavedTable, FormattedNumbersTrainAsThePlainOnesDo) {
  const auto loss_with = [&](char separator, const std::string& before, const char* mark, const char* after) {
    write(fmt::format("income{0}area{0}price", separator), [&](int i) {
      const auto cell = [&](int value) {
        return value < 1000
                   ? fmt::format("\"{}{}{}\"", before, value, after)
                   : fmt::format("\"{}{}{}{:03}{}\"", before, value / 1000, mark, value % 1000, after);
      };
      const int income = 500 + i * 37 % 100 * 23;
      return fmt::format("{1}{0}{2}{0}{3}", separator, cell(income), area(i), cell(3 * income + i));
    });
    EXPECT_EQ(job_for("t.csv")["data"]["label"].text(), "price");
    return train({"train.steps=5"}).loss;
  };
  const double plain = loss_with(',', "", "", "");
  EXPECT_EQ(loss_with(',', "", ",", ""), plain);
  EXPECT_EQ(loss_with(',', "$", ",", ".00"), plain);
  EXPECT_EQ(loss_with(',', "", "", ",0"), plain);
  EXPECT_EQ(loss_with(';', "", ".", ""), plain);
  EXPECT_EQ(loss_with(';', "", ".", ",00 €"), plain);
  EXPECT_EQ(loss_with(';', "", "\u202f", ""), plain);
  EXPECT_EQ(loss_with('\t', "", ",", ""), plain);
}

TEST_F(SavedTable, ThreeDecimalsAreNoThousands) {
  for (const auto& [separator, mark] : {std::pair(',', '.'), std::pair(';', '.'), std::pair(';', ',')}) {
    write(fmt::format("x{}y", separator), [&, between = separator, point = mark](int i) {
      return fmt::format("{}{}125{}{}", area(i), point, between, i % 2);
    });
    const Config data = job_for("t.csv")["data"];
    EXPECT_FALSE(data["formatted_numbers"].present());
    EXPECT_EQ(data["decimal"].present(), mark == ',');
  }
}

TEST_F(SavedTable, AListInOneColumnDoesNotMakeThousandsOfAnother) {
  write("x,tags,y", [](int i) { return fmt::format("{}.500,\"{},3\",{}", area(i), i % 4, i % 2); });
  const Config data = job_for("t.csv")["data"];
  EXPECT_FALSE(data["decimal"].present() || data["formatted_numbers"].present());
  EXPECT_THAT(texts_in(data["categorical"]), ElementsAre("tags"));
}

TEST_F(SavedTable, YearsAreDataThoughTheyCountUp) {
  write("year,area,y", [](int i) { return fmt::format("{},{},{}", 1900 + i, area(i), i % 2); });
  EXPECT_THAT(texts_in(job_for("t.csv")["data"]["numeric"]), ElementsAre("year", "area"));
  write("2019,2020,2021,a", [](int i) { return fmt::format("{0},{0},{0},{1}", area(i), "ab"[i % 2]); });
  EXPECT_EQ(job_for("t.csv")["data"]["label"].text(), "column4");
}

TEST_F(SavedTable, AWordForAGapNeverRemovesAClass) {
  const auto write_with = [&](const char* gap, const char* third) {
    write("area,label", [&](int i) {
      return fmt::format("{},{}", i % 11 == 0 ? gap : std::to_string(area(i)),
                         std::array{"mild", "severe", third}[i % 3]);
    });
  };
  write_with("None", "None");
  EXPECT_TRUE(fails_with(new_job("t.csv"), 2, {"\"None\" is a class of \"label\", in 40 rows"}));
  write_with("", "None");
  EXPECT_THAT(new_job("t.csv").out, HasSubstr("3 classes: \"None\", \"mild\", \"severe\""));
  write_with("", "NA");
  EXPECT_THAT(new_job("t.csv").out, HasSubstr("3 classes: \"NA\", \"mild\", \"severe\""));
  write("area,label", [](int i) {
    return fmt::format("{},{}", area(i), i == 5 ? "NA" : i % 2 == 0 ? "mild" : "severe");
  });
  EXPECT_THAT(new_job("t.csv").out, HasSubstr("2 classes: \"mild\", \"severe\""));
}

TEST_F(SavedTable, RowNumbersAreNoFeaturesAndACopyOfTheLabelIsNamed) {
  write("Unnamed: 0,No,customerid,RowNumber,area,member,Churn Value,Churn Label", [](int i) {
    return fmt::format("{},{},{},{},{},{},{},{}", 3 * i, i + 1, 1000 + i * 7 % 120, 2 * i, area(i), i % 2,
                       i / 60, i < 60 ? "No" : "Yes");
  });
  EXPECT_THAT(texts_in(job_for("t.csv")["data"]["numeric"]), ElementsAre("area", "member", "Churn Value"));
  EXPECT_THAT(new_job("t.csv").out, HasSubstr("Beware: \"Churn Value\" gives the answer away"));
  EXPECT_THAT(new_job("t.csv", {"--ignore", "churn value"}).out, Not(HasSubstr("Churn Value")));
  EXPECT_TRUE(fails_with(new_job("t.csv", {"--ignore", "membr"}), 2, {"Did you mean 'member'"}));
}

TEST_F(SavedTable, NamesAddressesAndDatesAreNeitherTheTextNorTheLabel) {
  for (const char* cell :
       {"John Q{} Smith", "\"{} North Main Street, Apt 4, San Jose, CA 95112\"", "1/5/2024 3:{} PM"}) {
    write("about,area,label",
          [&](int i) { return fmt::format("{},{},{}", fmt::format(fmt::runtime(cell), i), area(i), i % 2); });
    EXPECT_THAT(texts_in(job_for("t.csv")["data"]["numeric"]), ElementsAre("area")) << cell;
  }
  write("area,sold,day", [](int i) { return fmt::format("{},{},2024-03-{}", area(i), i % 2, 10 + i % 19); });
  EXPECT_EQ(job_for("t.csv")["data"]["label"].text(), "sold");
}

TEST_F(SavedTable, TheOtherFilesOfAFolderAreComparedWithTheFirst) {
  const auto row = [](int i) { return fmt::format("{},{},{}", area(i), i % 2, i % 5); };
  write("area,left,rooms", row, "contest/train.csv");
  write(
      "area,rooms", [](int i) { return fmt::format("{},{}", area(i), i % 5); }, "contest/test.csv");
  const Config contest = job_for("contest")["data"];
  EXPECT_EQ(contest["label"].text(), "left");
  EXPECT_FALSE(contest["eval"].present());
  EXPECT_FALSE(job_for("contest", {"--label", "rooms"})["data"]["eval"].present());

  write("area,left,label", row, "notes/train.csv");
  write(
      "area,label", [](int i) { return fmt::format("{},{}", area(i), i % 5); }, "notes/test.csv");
  EXPECT_EQ(job_for("notes")["data"]["label"].text(), "label");

  write("area,left,rooms", row, "gaps/train.csv");
  write(
      "area,left,rooms", [&](int i) { return i == 7 ? "NA,0,1" : row(i); }, "gaps/test.csv");
  EXPECT_THAT(texts_in(job_for("gaps")["data"]["missing"]), ElementsAre("NA"));

  write("area,left,rooms", row, "apart/X_train.csv");
  write(
      "id,y", [](int i) { return fmt::format("{},{}", i, i % 2); }, "apart/y_train.csv");
  EXPECT_TRUE(fails_with(new_job("apart"), 2, {"y_train.csv: has other columns than X_train.csv"}));
}

TEST_F(SavedTable, YearsMayNameColumnsAndATotalIsNoSample) {
  write("land,2019,2020,2021",
        [](int i) { return fmt::format("l{},{},{},{}.5", i % 3, area(i), area(i + 1), area(i + 2)); });
  EXPECT_EQ(job_for("t.csv")["data"]["label"].text(), "2021");
  int total = 0;
  write("town,rooms,area", [&](int i) {
    if (i == 119) return fmt::format("Summe,,{}", total);
    total += area(i);
    return fmt::format("t{},{},{}", i % 3, i % 5, area(i));
  });
  EXPECT_TRUE(fails_with(new_job("t.csv"), 2, {"the last row is no sample", "\"area\""}));
}

TEST_F(SavedTable, SaysWhatElseItLeavesOutOrCannotLearn) {
  write("x,x,area,rate", [](int i) { return fmt::format("{},{},{},{}e-7", i % 3, i % 4, area(i), area(i)); });
  const std::string said = new_job("t.csv").out;
  EXPECT_THAT(said, HasSubstr("It does not use \"x\" either"));
  EXPECT_THAT(said, HasSubstr("too little to learn well"));
  write("area,code", [](int i) { return fmt::format("{},c{}", area(i), i); });
  EXPECT_TRUE(fails_with(new_job("t.csv", {"--label", "code"}), 2, {"too many different values"}));
}

}  // namespace
}  // namespace trainrun::testing
