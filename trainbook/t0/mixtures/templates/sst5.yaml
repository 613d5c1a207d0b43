scale:
  jinja: "{{ text }} Rate the opinion as one of: {{ answer_choices | join(', ') }}. ||| {{ answer_choices[label] }}"
  answer_choices: terrible ||| bad ||| okay ||| good ||| great
stars:
  jinja: "How many stars, from one to five, go with this remark? {{ text }} ||| {{ answer_choices[label] }}"
  answer_choices: one ||| two ||| three ||| four ||| five
pleased:
  jinja: "{% if label != 2 %}{{ text }} Was the writer pleased? ||| {{ answer_choices[(label > 2) | int] }}{% endif %}"
  answer_choices: no ||| yes
praise:
  jinja: "{% if label != 2 %}Praise or complaint? {{ text }} ||| {{ answer_choices[(label > 2) | int] }}{% endif %}"
  answer_choices: complaint ||| praise
