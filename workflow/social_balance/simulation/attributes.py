"""What the agents know of their attributes during one iteration."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from social_balance.config.attribute_values import AttributeValues
from social_balance.config.prompt_templates import PromptTemplates
from social_balance.networks.names import make_name_key
from social_balance.networks.ties import Indices, Signs


class AttributeState(NamedTuple):
    """The attributes of a cell's agents in state `t`."""

    attributes: Sequence[AttributeValues]
    t: int

    def format_sentences(self, templates: PromptTemplates, agent: int, others: Iterable[int]) -> str:
        """Return the sentences that tell `agent` its own values, and then the public values of `others`."""
        sentences = []
        for subject in (agent, *others):
            template = templates.my_attribute if subject == agent else templates.their_attribute
            who = templates.get_label(templates.get_label_index(subject, agent))
            for name, labels, codes, is_public in self.attributes:
                if subject == agent or is_public[self.t, subject]:
                    value = labels[codes[self.t, subject]]
                    sentences.append(template.format(who=who, attribute=name, value=value))
        return " ".join(sentences)

    def compute_identity_signs(self, name: str | None, sources: Indices, targets: Indices) -> Signs:
        """Return 1 for each tie within a group, -1 between groups, and 0 if the target's value is private.

        The groups are those of the attribute `name`, or by default of the first.
        """
        matches = (item for item in self.attributes if name is None or make_name_key(item.name) == make_name_key(name))
        _, _, codes, is_public = next(matches)
        signs = np.where(codes[self.t, sources] == codes[self.t, targets], 1, -1)
        return np.asarray(signs * is_public[self.t, targets], np.int8)
