# Continue a cased BERT on a large text file with one example a line. Name your files beside it:
#
#   trainbook run bert_pretraining -f continue_pretraining.yaml -p data train.txt -p validation_data valid.txt
#
# `model` may be any BERT: a Hub id, a save_pretrained folder or an earlier run.
preset: full
model: google-bert/bert-base-multilingual-cased
data: train.txt
objective: mlm
line_by_line: true
mlm_probability: 0.15
phases:
  - length: 384
    batch_size: 32
    learning_rate: 1.0e-4
    schedule: cosine
    warmup: 0
epochs: 1
save_steps: 8000
training_args:
  save_total_limit: 2
