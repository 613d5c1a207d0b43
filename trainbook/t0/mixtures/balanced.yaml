# Five data sets to train on, and three held out, in each of which every answer is equally common.
# The templates are model-written.
extends: mixture:laptop
train:
  ag_news: null

held_out:
  winogrande: null  # it was built to defeat models far larger than t5-small
  # Two new tasks.
  commonsense_qa: {data: tau/commonsense_qa, balanced: true, templates: templates/commonsense_qa.yaml}
  news_topic:
    data: fancyzhx/ag_news
    split: test
    balanced: true
    answer_choices: politics ||| sports ||| business ||| technology
    templates:
      about: "{{ text }} Is this news about {{ answer_choices | join(', ') }}? ||| {{ answer_choices[label] }}"
      section: |-
        Which section of a newspaper would print this story? {{ text }}
        Options: {{ answer_choices | join(", ") }}. ||| {{ answer_choices[label] }}
      subject: "Story: {{ text }} What is the subject of the story? ||| {{ answer_choices[label] }}"
  # A new data set of a task that is seen in training.
  yelp_sentiment: {data: Yelp/yelp_review_full, split: test, balanced: true, templates: templates/yelp_sentiment.yaml}
