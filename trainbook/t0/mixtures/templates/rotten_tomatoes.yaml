verdict:
  jinja: "{{ text }} Is the critic's verdict positive or negative? ||| {{ answer_choices[label] }}"
  answer_choices: negative ||| positive
worth_seeing:
  jinja: "A reviewer says: {{ text }} Is the film worth seeing, yes or no? ||| {{ answer_choices[label] }}"
  answer_choices: no ||| yes
good_or_bad:
  jinja: "Judging by this review, is the film good or bad? {{ text }} ||| {{ answer_choices[label] }}"
  answer_choices: bad ||| good
finish:
  jinja: "\"{{ text }}\" Finish the sentence: the writer of this ||| {{ answer_choices[label] }}"
  answer_choices: disliked the film ||| enjoyed the film
