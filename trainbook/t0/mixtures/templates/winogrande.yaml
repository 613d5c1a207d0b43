blank:
  jinja: "{{ sentence }} Does the blank stand for {{ option1 }} or {{ option2 }}? ||| {{ answer_choices[answer | int - 1] }}"
  answer_choices: &both "{{ option1 }} ||| {{ option2 }}"
fill:
  jinja: "Fill in the _ with {{ option1 }} or with {{ option2 }}: {{ sentence }} ||| {{ answer_choices[answer | int - 1] }}"
  answer_choices: *both
meant:
  jinja: "{{ sentence }} Who or what is meant by _? Options: {{ option1 }}, {{ option2 }}. ||| {{ answer_choices[answer | int - 1] }}"
  answer_choices: *both
