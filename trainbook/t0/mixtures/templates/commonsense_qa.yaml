options_after:
  jinja: |-
    {{ question }} Options: {{ answer_choices | join(", ") }}. ||| {{ choices.text[choices.label.index(answerKey)] }}
  answer_choices: &texts "{{ choices.text | join('|||') }}"
options_first:
  jinja: |-
    Pick one of {{ answer_choices | join(", ") }} to answer this: {{ question }}
    ||| {{ choices.text[choices.label.index(answerKey)] }}
  answer_choices: *texts
no_options:
  jinja: "Use common sense, and answer briefly. {{ question }} ||| {{ choices.text[choices.label.index(answerKey)] }}"
  answer_choices: *texts
