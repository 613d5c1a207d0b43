train:
  reviews:
    data: ../reviews/train.jsonl
    templates:
      stars: "{{ text }} How many stars, from 1 to 5? ||| {{ stars }}"
      good_or_bad: "{% if stars != 3 %}{{ text }} Was it good or bad? ||| {{ 'good' if stars > 3 else 'bad' }}{% endif %}"
      liked: "{% if stars != 3 %}Did the customer like it, yes or no? {{ text }} ||| {{ 'yes' if stars > 3 else 'no' }}{% endif %}"
      tone: "{% if stars != 3 %}{{ text }} Is that positive or negative? ||| {{ 'positive' if stars > 3 else 'negative' }}{% endif %}"
  headlines:
    data: headlines.csv
    answer_choices: sport ||| money ||| weather ||| health
    templates:
      options: "{{ headline }}. Options: {{ answer_choices | join(', ') }}. ||| {{ topic }}"
      about: "What is this headline about? {{ headline }} ||| {{ topic }}"
  facts:
    data: facts.jsonl
    templates:
      options: "{{ question }} Options: {{ options | join(', ') }}. ||| {{ options[answer] }}"
      pick: "Pick one of {{ options | join(', ') }}. {{ question }} ||| {{ options[answer] }}"
  scenes:
    data: scenes.jsonl
    templates:
      write: "Write a sentence with these words: {{ words | join(', ') }}. ||| {{ sentence }}"
      keywords: "What are the key words here? {{ sentence }} ||| {{ words | join(', ') }}"

held_out:
  # A new data set of a task that is seen in training.
  books:
    data: books.csv
    templates:
      good_or_bad:
        jinja: "{{ opinion }} Is the book good or bad? ||| {{ answer_choices[liked] }}"
        answer_choices: bad ||| good
      enjoyed:
        jinja: "Did this reader enjoy the book, yes or no? {{ opinion }} ||| {{ answer_choices[liked] }}"
        answer_choices: no ||| yes
      tone:
        jinja: "A reader says: {{ opinion }} Is the review positive or negative? ||| {{ answer_choices[liked] }}"
        answer_choices: negative ||| positive
  # A new task.
  kinds:
    data: kinds.csv
    answer_choices: animal ||| food ||| tool
    templates:
      options: "What is a {{ word }}? Options: {{ answer_choices | join(', ') }}. ||| {{ kind }}"
      pick: "Pick one of {{ answer_choices | join(', ') }} to describe a {{ word }}. ||| {{ kind }}"
      open: "What kind of thing is a {{ word }}? ||| {{ kind }}"
