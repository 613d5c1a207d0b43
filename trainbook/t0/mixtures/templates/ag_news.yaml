topic:
  jinja: "{{ text }} Is this news about {{ answer_choices | join(', ') }}? ||| {{ answer_choices[label] }}"
  answer_choices: world affairs ||| sports ||| business ||| technology
desk:
  jinja: |-
    Which desk of a newspaper would cover this story? {{ text }}
    Options: {{ answer_choices | join(", ") }}. ||| {{ answer_choices[label] }}
  answer_choices: foreign ||| sport ||| finance ||| science
reader:
  jinja: "Someone who clicks on \"{{ text }}\" probably follows what? ||| {{ answer_choices[label] }}"
  answer_choices: politics ||| athletes ||| the markets ||| science and computers
is_it:
  jinja: |-
    {% set topics = ["world affairs", "sports", "business", "technology"] %}
    {% set asked = [label, range(4) | reject("eq", label) | list | choice] | choice %}
    {{ text }} Is this story about {{ topics[asked] }}? ||| {{ answer_choices[(asked == label) | int] }}
  answer_choices: no ||| yes
