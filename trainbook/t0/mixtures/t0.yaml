# T0's data sets, under model-written templates of our own.
#
# Left out, as far as we know because the Hub has them only behind a loading script or a form: dream, social_i_qa,
# wiqa, cosmos_qa, wiki_hop, quoref, wiki_bio, gigaword, multi_news, samsum, xsum, trec and story_cloze.
# No id or column here has been checked against the live Hub. One that is wrong stops the run before it trains.
train:
  # Multiple choice
  commonsense_qa: {data: tau/commonsense_qa, templates: templates/commonsense_qa.yaml}
  quail:
    data: textmachinelab/quail
    answer_choices: "{{ answers | join('|||') }}"
    templates:
      options: "{{ context }} {{ question }} Options: {{ answers | join('; ') }} ||| {{ answers[correct_answer_id] }}"
      question_first: "{{ question }} Choose from {{ answers | join('; ') }}, after reading: {{ context }} ||| {{ answers[correct_answer_id] }}"
      open: "Story: {{ context }} Now answer briefly. {{ question }} ||| {{ answers[correct_answer_id] }}"
  quartz:
    data: allenai/quartz
    answer_choices: "{{ choices.text | join('|||') }}"
    templates:
      fact: "It is known that: {{ para }} {{ question }} {{ choices.text | join(' or ') }}? ||| {{ choices.text[choices.label.index(answerKey)] }}"
      hint: "{{ question }} Options: {{ choices.text | join(', ') }}. Hint: {{ para }} ||| {{ choices.text[choices.label.index(answerKey)] }}"
      apply: "Apply the rule \"{{ para }}\" to this: {{ question }} ||| {{ choices.text[choices.label.index(answerKey)] }}"
  qasc:
    data: allenai/qasc
    templates:
      facts: "{{ fact1 }} {{ fact2 }} So: {{ question }} Options: {{ choices.text | join(', ') }}. ||| {{ choices.text[choices.label.index(answerKey)] }}"
      closed: "{{ question }} Pick one of {{ choices.text | join(', ') }}. ||| {{ choices.text[choices.label.index(answerKey)] }}"
      combine: "What follows from these two facts? {{ fact1 }} {{ fact2 }} ||| {{ combinedfact }}"
  quarel:
    data: community-datasets/quarel
    answer_choices: A ||| B
    templates:
      letter: "{{ question }} Answer with the letter. ||| {{ answer_choices[answer_index] }}"
      physics: "Think about cause and effect, then say A or B. {{ question }} ||| {{ answer_choices[answer_index] }}"
      first:
        jinja: "{{ question }} Is A the right one? ||| {{ answer_choices[answer_index] }}"
        answer_choices: yes ||| no
  sciq:
    data: allenai/sciq
    # Sorted, or the right one would always have the same place.
    answer_choices: "{{ [correct_answer, distractor1, distractor2, distractor3] | sort | join('|||') }}"
    templates:
      options: "{{ question }} Options: {{ answer_choices | join(', ') }}. ||| {{ correct_answer }}"
      textbook: "{% if support %}From a textbook: {{ support }} {{ question }} ||| {{ correct_answer }}{% endif %}"
      closed: "Science quiz. {{ question }} ||| {{ correct_answer }}"

  # Answers from a passage
  adversarial_qa_dbert: {data: UCLNLP/adversarial_qa, config: dbert, templates: templates/extractive.yaml}
  adversarial_qa_dbidaf: {data: UCLNLP/adversarial_qa, config: dbidaf, templates: templates/extractive.yaml}
  adversarial_qa_droberta: {data: UCLNLP/adversarial_qa, config: droberta, templates: templates/extractive.yaml}
  duorc_paraphrase:
    data: ibm-research/duorc
    config: ParaphraseRC
    templates: &duorc
      answer: "{% if answers %}The plot of {{ title }}: {{ plot }} {{ question }} ||| {{ answers | choice }}{% endif %}"
      or_not: "{{ question }} If this plot does not tell, say unknown. {{ plot }} ||| {{ answers | choice if answers else 'unknown' }}"
      ask: "{% if answers %}{{ plot }} Ask something about this film. ||| {{ question }}{% endif %}"
  duorc_self: {data: ibm-research/duorc, config: SelfRC, templates: *duorc}
  ropes:
    data: allenai/ropes
    templates:
      background: "Background: {{ background }} Situation: {{ situation }} {{ question }} ||| {{ answers.text | choice }}"
      hint: "{{ situation }} {{ question }} This may help: {{ background }} ||| {{ answers.text | choice }}"
      alone: "Reason it out. {{ situation }} {{ question }} ||| {{ answers.text | choice }}"

  # Answers from memory
  wiki_qa:
    data: microsoft/wiki_qa
    templates:
      judge: "Someone asks \"{{ question }}\" and is told: {{ answer }} Does that answer them? ||| {{ ['no', 'yes'][label] }}"
      answer: "{% if label == 1 %}Answer in a sentence: {{ question }} ||| {{ answer }}{% endif %}"
      article: "{% if label == 1 %}Which article would answer \"{{ question }}\"? ||| {{ document_title }}{% endif %}"
  hotpotqa:
    data: facebook/kilt_tasks
    config: hotpotqa
    templates:
      plain: "{{ input }} ||| {{ output[0].answer }}"
      two_facts: "It takes two facts to answer this. {{ input }} ||| {{ output[0].answer }}"
      quiz: "Quiz question: {{ input }} Short answer: ||| {{ output[0].answer }}"

  # Writing
  common_gen: {data: allenai/common_gen, templates: templates/common_gen.yaml}
  cnn_dailymail:
    data: abisee/cnn_dailymail
    config: "3.0.0"
    templates:
      main_points: "{{ article }} What are the main points? ||| {{ highlights }}"
      shorten: "Shorten this report to a few lines: {{ article }} ||| {{ highlights }}"
      hurry: "I have no time to read this: {{ article }} Tell me what happened. ||| {{ highlights }}"

  # Sentiment
  app_reviews:
    data: sealuzh/app_reviews
    templates:
      stars: "{{ review }} How many stars, from 1 to 5, did this user give the app? ||| {{ star }}"
      happy: "{% if star != 3 %}Is this user happy with the app? {{ review }} ||| {{ 'yes' if star > 3 else 'no' }}{% endif %}"
      write: "Write a review of an app that deserves {{ star }} of 5 stars. ||| {{ review }}"
  amazon_polarity:
    data: fancyzhx/amazon_polarity
    templates:
      tone: "{{ title }}. {{ content }} Is this review positive or negative? ||| {{ ['negative', 'positive'][label] }}"
      buy: "A buyer wrote: {{ content }} Would they buy it again? ||| {{ ['no', 'yes'][label] }}"
      heading: "Give this product review a heading: {{ content }} ||| {{ title }}"
  imdb: {data: stanfordnlp/imdb, templates: templates/rotten_tomatoes.yaml}
  rotten_tomatoes: {data: cornell-movie-review-data/rotten_tomatoes, templates: templates/rotten_tomatoes.yaml}
  yelp_review_full: {data: Yelp/yelp_review_full, templates: templates/sst5.yaml}

  # Topics
  ag_news: {data: fancyzhx/ag_news, templates: templates/ag_news.yaml}
  dbpedia_14:
    data: fancyzhx/dbpedia_14
    answer_choices: >-
      company ||| school ||| artist ||| athlete ||| office holder ||| vehicle ||| building ||| natural place |||
      village ||| animal ||| plant ||| album ||| film ||| written work
    templates:
      options: "{{ content }} Which of these is it about: {{ answer_choices | join(', ') }}? ||| {{ answer_choices[label] }}"
      kind: "What kind of thing is {{ title }}? {{ content }} ||| {{ answer_choices[label] }}"
      name: "Guess from the name alone what {{ title }} is. ||| {{ answer_choices[label] }}"

  # Paraphrases
  paws: {data: google-research-datasets/paws, config: labeled_final, templates: templates/paraphrase.yaml}
  mrpc: {data: nyu-mll/glue, config: mrpc, templates: templates/paraphrase.yaml}
  qqp:
    data: nyu-mll/glue
    config: qqp
    templates:
      same: "\"{{ question1 }}\" and \"{{ question2 }}\": do they ask the same thing? ||| {{ ['no', 'yes'][label] }}"
      merge: "Should a forum merge these or keep them apart? {{ question1 }} {{ question2 }} ||| {{ ['keep apart', 'merge'][label] }}"
      reword: "{% if label == 1 %}Ask this in other words: {{ question1 }} ||| {{ question2 }}{% endif %}"

held_out:
  # Inference
  rte:
    data: aps/super_glue
    config: rte
    answer_choices: yes ||| no
    templates:
      follows: "{{ premise }} Does it follow that \"{{ hypothesis }}\", yes or no? ||| {{ answer_choices[label] }}"
      shown: "Claim: {{ hypothesis }} Evidence: {{ premise }} Does the evidence show the claim? ||| {{ answer_choices[label] }}"
      true_or_false:
        jinja: "Suppose this: {{ premise }} True or false: {{ hypothesis }} ||| {{ answer_choices[label] }}"
        answer_choices: true ||| false
  cb:
    data: aps/super_glue
    config: cb
    answer_choices: yes ||| no ||| maybe
    templates: &three_ways
      follows: "{{ premise }} Is it so that \"{{ hypothesis }}\"? Yes, no or maybe? ||| {{ answer_choices[label] }}"
      shown: "Claim: {{ hypothesis }} Evidence: {{ premise }} Is the claim right: yes, no or maybe? ||| {{ answer_choices[label] }}"
      suppose: "Suppose this: {{ premise }} Would you agree that {{ hypothesis }}? Say yes, no or maybe. ||| {{ answer_choices[label] }}"
  anli_r1: {data: facebook/anli, split: dev_r1, answer_choices: yes ||| maybe ||| no, templates: *three_ways}
  anli_r2: {data: facebook/anli, split: dev_r2, answer_choices: yes ||| maybe ||| no, templates: *three_ways}
  anli_r3: {data: facebook/anli, split: dev_r3, answer_choices: yes ||| maybe ||| no, templates: *three_ways}

  # Coreference
  winogrande: {data: allenai/winogrande, config: winogrande_xl, templates: templates/winogrande.yaml}
  wsc:
    data: aps/super_glue
    config: wsc.fixed
    answer_choices: no ||| yes
    templates:
      means: "{{ text }} Here, does \"{{ span2_text }}\" mean {{ span1_text }}? ||| {{ answer_choices[label] }}"
      replace: "Could \"{{ span1_text }}\" replace \"{{ span2_text }}\" in this? {{ text }} ||| {{ answer_choices[label] }}"
      same: "{{ text }} Are \"{{ span1_text }}\" and \"{{ span2_text }}\" the same, yes or no? ||| {{ answer_choices[label] }}"

  # Completion
  copa:
    data: aps/super_glue
    config: copa
    answer_choices: "{{ choice1 }} ||| {{ choice2 }}"
    templates:
      likelier: "{{ premise }} Which is the likelier {{ question }}? {{ choice1 }} Or: {{ choice2 }} ||| {{ answer_choices[label] }}"
      options_first: "One: {{ choice1 }} Two: {{ choice2 }} Pick the {{ question }} of this: {{ premise }} ||| {{ answer_choices[label] }}"
      open: "{{ premise }} {{ 'Why?' if question == 'cause' else 'What happened then?' }} ||| {{ answer_choices[label] }}"
  hellaswag:
    data: Rowan/hellaswag
    answer_choices: "{{ endings | join('|||') }}"
    templates:
      options: "{{ ctx }} How does it go on? Options: {{ endings | join('; ') }} ||| {{ endings[label | int] }}"
      open: "Continue this: {{ ctx }} ||| {{ endings[label | int] }}"
      topic: "The subject is {{ activity_label }}. {{ ctx }} What comes next? ||| {{ endings[label | int] }}"

  # Word senses
  wic:
    data: aps/super_glue
    config: wic
    answer_choices: no ||| yes
    templates:
      sense: "{{ sentence1 }} {{ sentence2 }} Has \"{{ word }}\" one meaning in both? ||| {{ answer_choices[label] }}"
      dictionary: "Would a dictionary put these under the same sense of \"{{ word }}\"? {{ sentence1 }} {{ sentence2 }} ||| {{ answer_choices[label] }}"
      alike:
        jinja: "Is the sense of \"{{ word }}\" alike or different? One: {{ sentence1 }} The other: {{ sentence2 }} ||| {{ answer_choices[label] }}"
        answer_choices: different ||| alike
