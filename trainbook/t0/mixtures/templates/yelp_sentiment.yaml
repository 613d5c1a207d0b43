# Labels run from 0 to 4. Three stars is neither, so those rows are skipped.
experience:
  jinja: |-
    {% if label != 2 %}{{ text | replace("\\n", " ") }}
    Was the customer's experience good or bad? ||| {{ answer_choices[(label > 2) | int] }}{% endif %}
  answer_choices: bad ||| good
tone:
  jinja: |-
    {% if label != 2 %}Is the tone of this review of a business positive or negative?
    {{ text | replace("\\n", " ") }} ||| {{ answer_choices[(label > 2) | int] }}{% endif %}
  answer_choices: negative ||| positive
come_back:
  jinja: |-
    {% if label != 2 %}A customer wrote: {{ text | replace("\\n", " ") }}
    Would they come back, yes or no? ||| {{ answer_choices[(label > 2) | int] }}{% endif %}
  answer_choices: no ||| yes
