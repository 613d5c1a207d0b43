sentence: "Write a sentence that uses these words: {{ concepts | join(', ') }}. ||| {{ target }}"
scene: "{{ concepts | join(', ') }}. Describe an everyday scene with all of those. ||| {{ target }}"
keywords: "What are the key words of this sentence? {{ target }} ||| {{ concepts | join(', ') }}"
missing: |-
  {% set word = concepts | choice %}
  {% if word in target.split() %}Which word goes in the gap?
  {% for each in target.split() %}{{ "_" if each == word else each }} {% endfor %}||| {{ word }}{% endif %}
