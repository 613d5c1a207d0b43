# For SQuAD's columns. A question that has no answer is skipped.
answer: "{% if answers.text %}{{ context }} From that passage, answer this: {{ question }} ||| {{ answers.text[0] }}{% endif %}"
question_first: "{% if answers.text %}{{ question }} Find the answer in here: {{ context }} ||| {{ answers.text[0] }}{% endif %}"
quiz: "{% if answers.text %}Reading quiz. Text: {{ context }} Question: {{ question }} Answer: ||| {{ answers.text[0] }}{% endif %}"
ask: "{% if answers.text %}{{ context }} Ask a question whose answer is \"{{ answers.text[0] }}\". ||| {{ question }}{% endif %}"
