same:
  jinja: "First: {{ sentence1 }} Second: {{ sentence2 }} Do the two say the same thing? ||| {{ answer_choices[label] }}"
  answer_choices: no ||| yes
compare:
  jinja: "Is the meaning alike or different? One: {{ sentence1 }} The other: {{ sentence2 }} ||| {{ answer_choices[label] }}"
  answer_choices: different ||| alike
swap:
  jinja: "An editor swaps \"{{ sentence1 }}\" for \"{{ sentence2 }}\" No facts change: true or false? ||| {{ answer_choices[label] }}"
  answer_choices: false ||| true
reword:
  jinja: "{% if label == 1 %}Say this another way: {{ sentence1 }} ||| {{ sentence2 }}{% endif %}"
