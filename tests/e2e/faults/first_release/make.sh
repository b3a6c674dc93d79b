#!/bin/sh
# Records how project/ and expected/ were made, with the trainrun of the first release: make.sh TRAINRUN
# They stand for what users have stored, so they never change.
set -eu
trainrun=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project" "$scratch/expected"
cd "$scratch/project"

# The rows are sorted by their label, so the tail that is held out differs from a random share.
awk 'BEGIN {
  print "colour,size,label"
  for (i = 0; i < 40; i++) print "c" (i * 7 % 3 + int(i / 20)) "," 1000 + i * 13 % 17 + i / 8 "," (i < 22 ? "no" : "yes")
}' > table.csv
cat > table.yml <<'YAML'
device: cpu
model: {type: wide_deep, embedding_dim: 2, hidden: [4]}
data: {format: csv, train: table.csv, label: label, categorical: [colour], numeric: [size], eval_fraction: 0.25}
optimizer: {type: adam, lr: 0.05}
train: {batch_size: 8, steps: 4, eval_every: 2, threads: 1}
checkpoint: {keep: 1}
output: table
YAML
"$trainrun" -c table.yml

for count in 1 2 3 4 5 6; do echo "the red fox ran over $count hills."; done > text.txt
cat > text.yml <<'YAML'
device: cpu
model: {type: gpt2, n_layer: 1, n_embd: 8, n_head: 2, n_positions: 16, vocab_size: 256}
data: {format: text, train: text.txt, eval_fraction: 0.2}
optimizer: {type: adam, lr: 0.02}
train: {batch_size: 4, steps: 60, threads: 1}
output: base
YAML
"$trainrun" -c text.yml
sed -i 's/^model: .*/model: {type: gpt2, from: base}/; s/steps: 60/steps: 4/; s/^output: .*/output: text/' text.yml
"$trainrun" -c text.yml

for run in table text; do
  "$trainrun" eval $run > ../expected/$run.eval.json
  cp -r $run longer
  "$trainrun" --resume longer --set train.steps=6
  mv longer/metrics.jsonl ../expected/$run.longer.jsonl
  rm -r longer
done
"$trainrun" predict table --input table.csv --output ../expected/table.csv --probabilities
"$trainrun" generate text --prompt 'the red' --max-tokens 8 > ../expected/text.txt

# The base model is gone, and the project is no longer where it was trained.
rm -r base
sed -i "s|$(pwd -P)|/old/project|g" table/job.yml text/job.yml
cp -r ../project ../expected "$here"
