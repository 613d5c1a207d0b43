# Six data sets of five kinds to train on, and three held out. The templates are model-written.
# t5-small was trained on GLUE and SQuAD, so those may be trained on and never held out.
train:
  ag_news: {data: fancyzhx/ag_news, templates: templates/ag_news.yaml}
  rotten_tomatoes: {data: cornell-movie-review-data/rotten_tomatoes, templates: templates/rotten_tomatoes.yaml}
  sst5: {data: SetFit/sst5, templates: templates/sst5.yaml}
  mrpc: {data: nyu-mll/glue, config: mrpc, templates: templates/paraphrase.yaml}
  squad: {data: rajpurkar/squad_v2, templates: templates/extractive.yaml}
  common_gen: {data: allenai/common_gen, templates: templates/common_gen.yaml}

held_out:
  commonsense_qa: {data: tau/commonsense_qa, templates: templates/commonsense_qa.yaml}
  winogrande: {data: allenai/winogrande, config: winogrande_xl, templates: templates/winogrande.yaml}
  # A new data set of a task that is seen in training, and not a new task.
  yelp_sentiment: {data: Yelp/yelp_review_full, split: test, templates: templates/yelp_sentiment.yaml}
