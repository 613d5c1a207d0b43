"""A saved T5 in use: score it on a mixture's held-out data sets, or have it reply to prompts."""

from transformers import AutoTokenizer

from trainbook.packing import accept_packed_t5
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.tables import answer_each_row, open_texts
from trainbook.pretrained import load_tokenizer
from trainbook.t0.alike_answers import refuse_alike_choices
from trainbook.t0.leaks import refuse_leaks
from trainbook.t0.mixture import mixture_history, read_scored_prompts
from trainbook.t0.mixture_files import read_entries
from trainbook.t0.scores import headline_scores, held_out_scores


class PromptFollower(Task):
    """It calls the notebook's `rank(model, prompts)`, which gives the place of each prompt's best choice."""

    def evaluate(self, data: str) -> Evaluation:
        rank, (_, held_out) = self.saved_function("rank"), read_entries(data, is_for_training=False)
        refuse_leaks([], held_out, self.settings["model"])
        history = mixture_history(str(self.folder.path))
        prompts, rows, left_out = read_scored_prompts(held_out, history)
        refuse_alike_choices(prompts, load_tokenizer(str(self.folder.model)), self.settings["max_target_length"])
        accept_packed_t5(self.model)
        picked = rank(self.model, prompts)
        scores = held_out_scores(prompts.answers(before=picked, after=picked))
        return Evaluation(headline_scores(scores, "after"), rows, left_out, history)

    def predict(self, data: str) -> Predictions:
        tokenizer = AutoTokenizer.from_pretrained(self.folder.model, trust_remote_code=False)

        def reply(rows: list[dict[str, str]]) -> list[list[str]]:
            inputs = tokenizer([row["text"] for row in rows], padding=True, truncation=True, return_tensors="pt")
            written = self.model.generate(
                **inputs.to(self.device), max_new_tokens=self.settings["max_target_length"]
            )
            return [[text] for text in tokenizer.batch_decode(written, skip_special_tokens=True)]

        texts = open_texts(data, ["prompt"], self.options_for(data), self.reading.get("text_column"))
        return answer_each_row(*texts, ["reply"], reply)
