# const.yaml with a larger batch, for eight workers.
#
#   trainbook run word_lm -f distributed.yaml --workers 8
#
# sgd clips gradients at 0.25. Its rate starts at 20, or 5 for the Transformer, and is quartered at each stall.
preset: laptop
data: Salesforce/wikitext
use_cache: true
embedding_size: 200
hidden_size: 200
layers: 2
heads: 2
dropout: 0.2
extra_dropout: false
tied: false
pre_norm: false
sampled_words: all
bptt: 35
batch_size: 50  # over all the workers
optimizer: sgd
epochs: 40
max_eval_examples: all
