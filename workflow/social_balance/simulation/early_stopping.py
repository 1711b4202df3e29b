"""Adds a task's own complete answers to the evidence on whether its answers may stop at their leading verdict.

The other evidence is each entry's fixed sample, which `AgentClient` checks. No other task affects either.
"""

from collections import Counter

from social_balance.simulation.exchanges import Answer, Question, Steps

SAMPLE_SIZE = 32  # the complete answers without a retraction that allow an entry's others to stop


class _RetractionMonitor:
    """Counts the complete answers of one task by entry, and records which entries have retracted a verdict."""

    def __init__(self) -> None:
        self._complete_counts: Counter[str] = Counter()
        self._stopping_keys: set[str] = set()
        self._retracting_keys: set[str] = set()

    def mark_question(self, question: Question) -> Question:
        if not question.verdict_only:
            return question
        if (key := question.model_key) in self._retracting_keys:
            return question.require_full_answer()
        # A probe that follows its triad's runs has a sample of its own.
        has_own_sample = key not in self._stopping_keys and self._complete_counts[key] >= SAMPLE_SIZE
        return question._replace(skips_sample=True) if has_own_sample else question

    def record_answer(self, question: Question, answer: Answer) -> Answer:
        """Return `answer`. An entry's first answer that relies on the fixed sample also gets that sample's usage."""
        key = question.model_key
        self._complete_counts[key] += bool(question.parse_context and not question.verdict_only)
        if answer.verdict.is_retracted:
            self._retracting_keys.add(key)
        if not answer.sample_usage or key in self._stopping_keys:
            return answer
        self._stopping_keys.add(key)
        return answer._replace(usage_records=answer.sample_usage + answer.usage_records)


def guard_early_stopping(steps: Steps) -> Steps:
    """Pass on the questions of `steps`, and ask an entry's in full once one of its answers has retracted a verdict."""
    monitor, questions = _RetractionMonitor(), next(steps, None)
    while questions is not None:
        questions = list(map(monitor.mark_question, questions))
        answers = list(map(monitor.record_answer, questions, (yield questions), strict=True))
        try:
            questions = steps.send(answers)
        except StopIteration:
            return
