# The classic recipe for word_lm, as in PyTorch's word language model example. It takes hours on a CPU.
#
#   trainbook run word_lm -f const.yaml -p model_cls GRU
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
batch_size: 20
optimizer: sgd
epochs: 40
max_eval_examples: all
