"""What scores of words need to know about the world's scripts, as patterns for the `regex` library."""

# A character of a script that puts no spaces between words, such as Chinese, Japanese or Thai.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
