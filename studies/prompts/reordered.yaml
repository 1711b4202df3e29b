# States the same facts in the opposite order, so the tie in question comes last.
third: "{your_tie} {their_tie}"
third_order: descending
triad_facts: "{thirds} {tie}"
group_facts: "{thirds}\n{tie}"
