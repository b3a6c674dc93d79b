# Wide & Deep on the Adult census data. Put adult.data and adult.test, from
# https://archive.ics.uci.edu/dataset/2/adult, in data/adult/, or name them with --set data.train and data.eval.
model: {type: wide_deep, embedding_dim: 8, hidden: [50, 20]}
data:
  format: csv
  train: ../data/adult/adult.data
  eval: ../data/adult/adult.test
  columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship,
            race, sex, capital_gain, capital_loss, hours_per_week, native_country, income]
  label: income
  positive: [">50K", ">50K."] # the labels of adult.test end in a full stop
  categorical: [workclass, education, marital_status, occupation, relationship, race, sex, native_country]
  numeric: [age, education_num, capital_gain, capital_loss, hours_per_week]
  crosses: [[education, occupation], [native_country, occupation]]
loss: binary_cross_entropy
optimizer: {type: adagrad, lr: 0.05}
train: {batch_size: 128, epochs: 5}
