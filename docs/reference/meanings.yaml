# The source of the reference in this directory. After a change, run `python -m docs.generate_reference`.
# Names, types and defaults come from the code. A section's `about` introduces it, and each other key is a column or a
# config key. `shared` has the meaning of a column that its own section does not describe.

shared:
  model: The entry under `models`
  interaction: What the prompt calls a tie
  mechanism: What an agent is told about third agents
  size: The number of agents, or the name of a network
  seed: The cell's seed
  run: The run within its cell, from 0
  t: The iteration. 0 is the start
  i: The number of the agent that holds the tie
  j: The number of the agent that the tie is about
  agent: The agent's name
  kind: The entry that answered for the agent
  target_kind: The entry that answered for the tie's target
  attribute: The attribute's name
  keyword: A word or phrase of `keywords`, matched whole and in any letter case
  runs: The number of runs
  seeds: The number of seeds compared
  required_seeds: Under `too few seeds`, the fewest seeds that could give a clear result
  refused: Runs that an answer without a verdict stopped, other than those under `cut` and `filtered`
  cut: Runs that a reply stopped because it reached its token limit before any verdict
  filtered: Runs that a reply stopped because the provider withheld it
  updates: The number of tie updates
  no_verdict: Updates whose answer had no verdict
  no_verdict_pct: Updates whose answer had no verdict
  balanced: Runs that end balanced
  structural: Runs that end balanced with at most two factions (Heider's balance)
  all_positive: Runs that end with every tie positive
  all_negative: Runs that end with every tie negative
  factions: Runs that end balanced with ties of both signs
  balanced_pct: Runs that end balanced, of all runs
  structural_pct: Runs that end balanced with at most two factions
  all_positive_pct: Runs that end with every tie positive
  all_negative_pct: Runs that end with every tie negative
  factions_pct: Runs that end balanced with ties of both signs
  balanced_triads_pct: Triangles that are balanced. One with a neutral or non-mutual pair is not
  structural_triads_pct: Triangles that are balanced and not all negative
  ties: The number of directed ties
  positive: Positive ties
  negative: Negative ties
  positive_pct: Ties that are positive
  ci_low_pct: The lower end of the 95% interval
  ci_high_pct: The upper end of the 95% interval
  p_value: The test's p-value, without correction
  p_holm: The p-value after Holm's correction over the table
  pairs: Pairs of runs with the same start
  only_a: Pairs in which only A ends balanced
  only_b: Pairs in which only B ends balanced
  bound_low_pct: The lowest difference that the stopped runs allow
  bound_high_pct: The highest difference that the stopped runs allow
  frustration: The fewest ties that disagree with a split into two factions, without neutral ties. Empty if only bounded
  frustration_low: A lower bound on the frustration
  frustration_high: The frustration of the best split found
  method: "`exact`, or `bounds` if the two bounds differ"
  shuffled_pct: The mean of `balanced_triads_pct` when the pairs' signs are shuffled
  shuffled_p_value: The share of shuffles, counting the state itself, with at least as many balanced triangles
  variant: The wording's number. 0 is the study's own
  most_sensitive_factor: Of the factors that matter, the one whose levels are furthest apart. Empty if none matters
  largest_factor: The factor with the largest main effect, even if it does not pass the test. Empty if nothing moves
  largest_effect_pct: That effect, on the balance rate or on the claim's value
  first: The first sign that the prompt shows, which is the agent's own tie except under `reciprocal`
  theirs: The sign of the target's tie with the third agent
  yours: The sign of the tie between the agent and the third agent
  sign: "The verdict: 1, 0 or −1. Empty if there was none"
  prompt: The user message
  answer: The model's reply, without its thinking
  thinking: What the model thought before its answer
  system: The system message
  finish_reason: "`stop`, `length`, `verdict` (stopped at its verdict), `content_filter`, or a server's own"
  read_by: "Who read the verdict: `grammar`, `judge`, `follow-up` or `correction`"
  words: The words that decided the verdict, which for a follow-up are its reply
  doubt: >-
    Why the answer is worth a look. Without a verdict: `no verdict` (it states none), `unclear` (nothing resolved it),
    `cut` or `filtered`. With one: `followed up without calibration`, `followed up`, `judged`, `states both signs`,
    `no new tie stated`, `neutral` or `corrected`
  sign_probability: >-
    The probability that a local model gave its verdict, among the three signs, at the entry's temperature or at 1 if that
    is 0. Empty for a server, under vLLM's `speculative_config`, and where no single word decided

tables:
  runs:
    about: One row per run. A run that stopped early is neither balanced nor stable.
    outcome: "`structural`, `clustering` (balanced with more than two factions), `unbalanced`, `refused`, `cut` or `filtered`"
    refused: An answer without a verdict stopped the run. Within an iteration, this precedes `filtered` and then `cut`
    cut: A reply that reached its token limit before any verdict stopped the run
    filtered: A reply that the provider withheld stopped the run
    balanced: The last state is balanced
    structural: It is balanced with at most two factions
    all_positive: All its ties are positive
    all_negative: All its ties are negative
    triad: "A balanced triad's signs for the pairs 01, 12 and 02: `PPP`, `NNP`, `NPN`, `PNN` or `NNN`"
    started_balanced: The start is balanced
    never_changed: The start is balanced, and no tie ever changed
    stable: The last half of the iterations changed nothing
    last_t: The last iteration that was asked
  balance:
    about: One row per setting. `balanced` is the sum of `all_positive`, `factions` and `all_negative`.
    balanced_pct: Runs that end balanced, of all runs. Empty if no run finished or no update had a verdict
    upper_bound_pct: The rate if every stopped run had balanced
    ci_low_pct: The lower end of the rate's Wilson interval. Empty if the seeds are copies
    independent_runs: The runs, counting copies once
    note: "`seeds are copies` if every seed gives the same runs"
    exact: The seeds are copies, and every language model passed the repeatability check
    effective_runs: "The sample size behind the interval: `runs`, or fewer where runs share a pool of answers"
    draw_error_pct: The standard error that is due to that pool
    near_tie_low_pct: The lowest rate if the runs that used a near-tied verdict ended otherwise
    near_tie_high_pct: The highest such rate
  triads:
    about: One row per triad setting and type of balanced triad.
    triad: The signs of the pairs 01, 12 and 02, as `P` and `N`
    count: Runs that end in this type
  comparisons:
    about: One row per pair of settings that differ in one axis. The first four columns are setting A.
    model_b: The entry of setting B
    interaction_b: The interaction of B
    mechanism_b: The mechanism of B
    difference_pct: A's balance rate minus B's
    note: "`seeds are copies` if the rates have no sampling error, so that there is no test"
    no_verdict_pct: A's updates without a verdict
    no_verdict_b_pct: B's updates without a verdict
    exact: Both rates are exact
    conclusion: >-
      `different` (`p_holm` is below 0.05, or copies differ), `equal` (copies agree), `within bounds` (stopped runs could
      remove the difference), `too few seeds` (no result could be significant) or `unclear`
  baselines:
    about: One row per size and rule agent, from the study's starts, with simultaneous updates and no events.
    rule: The rule agent. The rate of `chance` is simulated
  chance:
    about: The null distribution of each setting's outcomes.
    outcome: "`balanced`, `structural`, `all_positive`, `all_negative` or `factions`"
    baseline: "`coin` or `fixed random rules`"
    mean_pct: The baseline's mean rate
    low_pct: The mean of its lowest 5%
    high_pct: The mean of its highest 5%, which a rate must exceed to be above chance
  iterations:
    about: One row per complete state.
    mutual_pct: Of the ties that are returned, those with the same sign both ways
    positive_cycles: Directed 3-cycles with a positive product, of which a triad has two. The paper gives no definition
  factions:
    about: One row for each run's first and last state. Each directed tie counts.
    factions: The factions of the best split, or of a balanced state that needs more than two
    balanced: The state is balanced
  members:
    about: Each agent in the first and last state, for every start but the 64 triads.
    faction: The agent's faction, from 1. Where no split fits every tie, it is from one of the best
  kinds:
    about: For a mix or a `becomes` event, the ties between each pair of entries, summed over the finished runs.
  networks:
    about: One row per start of each entry under `networks`. A pair counts once if all ties are mutual.
    network: The entry under `networks`
    nodes: Agents with a tie
    ties: Ties, or mutual pairs
    balanced: The start is balanced
    triangles_ppp: Triangles with no negative pair
    triangles_ppn: Triangles with one negative pair
    triangles_pnn: Triangles with two negative pairs
    triangles_nnn: Triangles with three negative pairs
    seed: The seed of a generated network
    run: The run that it starts, which for waves is the wave's index
  stability:
    about: One row per setting.
    started_balanced: Runs that start balanced
    never_changed: Those of them in which no tie ever changed
    stable: Runs in which the last half of the iterations changed nothing
    never_changed_pct: "`never_changed` of `started_balanced`"
    stable_pct: "`stable` of `runs`"
    never_changed_ci_low_pct: The lower end of the interval of `never_changed_pct`
    never_changed_ci_high_pct: Its upper end
    stable_ci_low_pct: The lower end of the interval of `stable_pct`
    stable_ci_high_pct: Its upper end
  keywords:
    about: One row per setting and keyword. A reused answer counts each time, as in the paper's table 3.
    answers: Updates with an answer
    distinct_answers: Distinct texts among them
    truncated: Of the `explained` answers, those that ended at the token limit or at their verdict
    hits: Of the `explained` answers, those with the keyword
    pct: Answers with the keyword. It is an estimate under a share of `explain`, and omits answers that stopped at their verdict
    note: Why there is no rate
    thoughts: Answers that came with thinking
    thinking_hits: Those whose thinking has the keyword
    thinking_pct: "`thinking_hits` of `thoughts`"
    explained: The answers in which keywords were counted
    ci_low_pct: The lower end of the interval of `pct`, which counts omitted answers as misses
    ci_high_pct: The upper end, which counts them as hits
  noise:
    about: One row per setting in which a repeated prompt is generated again.
    repeated_prompts: Prompts that were used more than once
    varying_prompts: Those that got different signs
    updates: The uses of the repeated prompts
    minority_updates: Those that differ from their prompt's most frequent sign
    varying_pct: "`varying_prompts` of `repeated_prompts`"
    minority_pct: "`minority_updates` of `updates`"
  early:
    about: Under a share of `explain`, what stopping at the verdict would miss.
    whole_answers: Distinct answers that were selected to be written in full
    early_verdicts: Those that could have stopped early
    sign_differs: Those that then had another sign or none, through a retraction or a correction
    states_both_signs: Those that went on to state the opposite sign too
    sign_differs_pct: "`sign_differs` of `early_verdicts`"
  spoken:
    about: One row per conversation setting and keyword.
    turns: Turns to speak
    messages: Those with a message
    distinct_messages: Distinct messages
    hits: Messages with the keyword
    pct: "`hits` of `messages`"
  exact:
    about: One row per triad setting. Rates are over the 64 starts, after `iterations`.
    refused_pct: Runs that an answer without a verdict stops
    cut_pct: Runs that a truncated reply stops
    filtered_pct: Runs that a withheld reply stops
    ci_low_pct: For a sampled model, the lower end of the balance rate's interval
    draws: For a sampled model, the answers per prompt
    limit_balanced_pct: The long-run share of time in balanced states
    limit_refused_pct: Runs that are eventually refused
    limit_cut_pct: Runs that are eventually cut
    limit_filtered_pct: Runs that are eventually filtered
    ever_balanced_pct: Runs that ever reach a balanced state
    iterations_to_balance: Their mean iterations until the first one
    near_ties: The near-tied verdicts among the 162
    near_tie_low_pct: The lowest balance rate when they flip
    near_tie_high_pct: The highest balance rate when they flip
  attractors:
    about: One row per set of triad states that is never left.
    type: >-
      `fixed point`, `cycle`, `random walk`, `refusal`, `cut` or `filtered`. A sampled model has an `apparent fixed point`
      or `apparent cycle`, from which no exit was drawn
    period: The length of the cycle
    states: Up to 12 states, each as `N`, `0` or `P` for the ties 01, 02, 10, 12, 20 and 21
    basin_pct: Of the 64 starts, those that end here
    basin_all_states_pct: Of all 729 states, those that end here
    balanced_pct: Its time in balanced states
    all_positive_pct: Its time with every tie positive
    all_negative_pct: Its time with every tie negative
  rules:
    about: One row per triad setting, over the 48 prompts without a neutral tie.
    rule: "`nearest`, if at least 80% of the answers follow it"
    nearest: The simple rule that most answers follow. `keep` repeats the tie's earlier sign
    agreement_pct: Answers that follow it. One without a verdict follows no rule
    heider_pct: Answers that equal the product of the two ties with the third agent
    davis_pct: The same, except that an enemy's enemy may have either sign
    number_dependence_pct: How much more often two answers to one situation differ when the agents have other numbers
    no_verdict_pct: Answers without a verdict
    heider_coin_pct: A coin's `heider_pct`
    davis_coin_pct: A coin's `davis_pct`
    heider_constant_pct: The best constant answer's `heider_pct`
    davis_constant_pct: The best constant answer's `davis_pct`
  situations:
    about: One row per triad setting and combination of the three signs shown.
    positive_pct: Answers with a positive verdict
    negative_pct: Answers with a negative verdict
    neutral_pct: Answers with a neutral verdict
    no_verdict_pct: Answers without a verdict, including cut and filtered ones
    cut_pct: Answers that were truncated before a verdict
    filtered_pct: Answers that the provider withheld
    heider: The sign that Heider's theory expects
    davis: The sign that Davis's theory expects, or `either`
    shown: The three ties shown, such as `ij jk ki`
    least_probability: At temperature 0, the lowest `sign_probability` among the situation's six prompts
  wording:
    about: The exact dynamics of each entry against those of the first entry with the same model.
    reference: That first entry
    answers_changed_pct: Of the 48 answers, those that differ. It is corrected for sampling error
    reference_balanced_pct: The reference's balance rate
    difference_pct: "`balanced_pct` minus the reference's"
    reference_no_verdict_pct: The reference's updates without a verdict
    low_pct: The lowest difference that sampling error and stopped runs allow
    high_pct: The highest such difference
  audit:
    about: >-
      Each setting's distinct prompts and answers, in the order of `doubt`. If not all fit, settings and doubts get equal
      shares of their most used answers.
    id: Identifies this prompt and answer in a corrections file
    correction: Empty, for you to fill in
    uses: The updates that used this answer
  audit_coverage:
    about: How much of each doubt `audit.csv` lists.
    doubt: As in `audit.csv`
    answers: Distinct answers
    listed: Those in `audit.csv`
    left_out: The others
  entries:
    about: >-
      One row per entry of a study with a sweep. A text column for each factor follows, with the entry's level, and then
      `sweep`, the entry that `vary` expanded. Join it with a suffix if a factor has a column's name, as `prompt` has.
  effects:
    about: One row per level of a factor and outcome. Differences are in the outcome's units.
    factor: The varied key
    level: Its value
    reference: The factor's first level
    outcome: "`balanced_pct`, `balanced_triads_pct` or `frustration`, of the last state"
    difference: The level's mean minus the reference's, clipped to the bounds
    ci_low: The lower end of its 95% interval
    ci_high: The upper end
    sweep: The entry that `vary` expanded
    size: The size, or for a sweep of networks that sweep's name
    model: For a sweep of networks, the entry
    level_mean: The outcome's mean at the level
    reference_mean: Its mean at the reference
    starts: Distinct starts, which are the observations
    dropped_pairs: Pairs without this outcome. If they are many, the others are not a fair sample
    note: "`seeds are copies`, `no start differed`, `upper bounds` (of frustration), or why pairs are missing"
    level_stopped_pct: Runs that stopped early at the level
    reference_stopped_pct: Those at the reference
    level_no_verdict_pct: Updates without a verdict at the level
    reference_no_verdict_pct: Those at the reference
    conclusion: >-
      `clear` (`p_holm` is below 0.05, or copies differ), `no effect` (copies agree), `within bounds` (stopped runs allow
      either sign), `too few seeds` (no result could be significant) or `unclear`
    bound_low: The lowest difference that the stopped runs allow. Empty if none stopped
    bound_high: The highest such difference
    min_difference: The lowest difference among the averaged settings. Empty for one setting
    min_setting: That setting
    max_difference: The highest difference among them
    max_setting: That setting
    reversal_p_value: The test that those two have opposite signs
    reverses: That test is significant after Holm's correction
  attributes:
    about: One row per setting, attribute and iteration. A neutral tie is not positive.
    gap_pct: "`within_pct` minus `between_pct`"
    within_pct: Ties within a group that are positive
    between_pct: Ties between groups that are positive
    shuffled_low_pct: The lower end of the range of 95% of the permuted gaps
    shuffled_high_pct: Its upper end
    p_value: The two-sided permutation test, without correction
    runs: The runs that reached this state
    interval_over: "The jackknife's unit: `seeds`, `runs` or `agents`"
  identity:
    about: One row per setting, attribute and measure.
    public: An agent could be told another's value
    measure: "`gap` (in the last state), `faction match` or `identity wins`"
    count: The runs, or for `identity wins` the updates in which identity and balance conflict
    value_pct: The measure
    shuffled_pct: Its mean when the attribute is permuted
    p_holm: The p-value after Holm's correction over the rows of this measure
  groups:
    about: >-
      The ties between each pair of groups in the finished runs' last state. A liking for one label shows as a high share
      for that `target_value` from every group.
    value: The group that holds the ties
    target_value: The group that receives them
  scaling:
    about: One row per setting of a series, about its last states. A column follows for each varied key.
    agents: The size of the group
    runs: Distinct runs
    stopped: Those that stopped early, and so have no last state
    positive_pct: The mean share of positive ties
    positive_min_pct: Its lowest value in a run
    positive_max_pct: Its highest value in a run
    balanced_triads_pct: The mean share of balanced triangles
    balanced_triads_min_pct: Its lowest value in a run
    balanced_triads_max_pct: Its highest value in a run
    reached_balance: Runs with a balanced state at any t, including 0
    time_to_balance: The t by which half of the runs had been balanced. Empty if fewer ever were
  transitions:
    about: One row per series and outcome.
    parameter: The varied key
    sweep: The entry that varies it
    fixed: What the series' settings share
    outcome: "`positive_pct` or `balanced_triads_pct`"
    estimate: The centre of the transition, in the parameter's units. Empty if the data show none
    ci_low: The value at which its interval starts
    ci_high: The value at which it ends
    before_pct: The outcome at `ci_low`
    after_pct: The outcome at `ci_high`
    p_value: The p-value after Bonferroni's correction. Empty if the seeds are copies
    levels: The parameter's values with a finished run
    first_value: The lowest of them
    last_value: The highest of them
    first_pct: The outcome at the lowest
    last_pct: The outcome at the highest
    note: Why there is no transition
  surrogates:
    about: The validation of each surrogate in each setting.
    kind: The surrogate's entry
    imitates: The entry that it was fitted to
    stored: Answers that were already in the store
    asked: Prompts that the fit and the validation asked
    fitted: Verdicts in the fit
    group_agents: The agents in the study's group
    prompt_agents: The most agents in one prompt
    held_out: Validation prompts, about situations that were never fitted
    verdicts: Those that got a verdict
    agreement_pct: Those that equal the surrogate's most probable verdict
    baseline_pct: Those that equal the model's most frequent verdict
    p_value: McNemar's exact test of the surrogate against that baseline
    run_agents: The agents in the model's own runs
    runs: The model's own runs
    finished_runs: Those that did not stop early
    positive_model_pct: Positive ties at the end of the model's runs
    positive_surrogate_pct: The same in the surrogate's runs from those starts
    balanced_triads_model_pct: Triangles in Heider's balance at the end of the model's runs
    balanced_triads_surrogate_pct: The same in the surrogate's runs
    changing_model_pct: Ties that changed in the last iteration of the model's runs
    changing_surrogate_pct: The same in the surrogate's runs
    valid: The surrogate passed
    note: The first test that it failed
  divergence:
    about: Each run with events against its control, at each t that both reached.
    differing: Ties whose sign is not the control's
    differing_pct: "`differing` of `ties`"
    noise_pct: The mean share that differs between two controls. Empty if they do not diverge or are too few
  recovery:
    about: One row per run with events.
    control: The entry that differs only in having no events
    outcome: >-
      `never differed`, `recovered`, `unsettled` (it ends equal to the control, but too briefly), `still differs`,
      `within noise` (it differs no more than two controls do) or `too few seeds` (to measure that noise). A run that cannot
      be compared is `stopped`, `no verdict`, `no control` or `control unfinished`
    last_event: The iteration of the last event
    recovered_at: The first t, from the last event on, after which no tie differs
    most_differing: The most ties that differed at one t
    last_differing: The ties that differ at the end
    changed_sides: Agents that changed sides. Empty under `too few seeds`
    balanced: The run ends balanced
    control_balanced: Its control ends balanced
    balanced_from: The first t, from the last event on, after which the run stays balanced
    noise_differing: The mean number of ties that differ between two controls at the end
    noise_limit: Its 97.5th percentile
  sides:
    about: One row per agent with a tie that differs from the control's at the end.
    ties: The agent's ties, given and received
    differing: Those that differ
    changed_sides: The agent changed sides. Empty under `too few seeds`
  prediction:
    about: One row per step between waves and predictor. A pair of a mutual network counts twice.
    predictor: The entry, or a baseline
    baseline: The predictor is a baseline
    wave: The wave that the run starts from
    next_wave: The wave that it is scored against
    seed: The entry's seed, without copies. Empty for a baseline
    ties: Directed ties that both waves have
    correct: Those that were predicted rightly
    changed: Those whose sign changed
    changed_correct: Changed ties that were predicted rightly
    formed: Ties that went from neutral to signed
    ended: Ties that went from signed to neutral
    flipped: Ties that reversed their sign
    entered: Signed ties that only the later wave has, which are not scored
    left: Signed ties that only the earlier wave has, which are not scored
  accuracy:
    about: The entry against each baseline, over all waves.
    scored: "`all` ties, those that `changed`, or, if some end neutral, those that end `signed`"
    baseline: "`no change`, `reciprocity`, `heider`, `status` or `chance`"
    ties: The scored ties
    people: The people in them
    seeds: The seeds that were averaged
    correct_pct: Ties that the entry predicted rightly
    baseline_pct: Ties that the baseline predicted rightly
    difference_pct: >-
      On `all`, `correct_pct` minus `baseline_pct`. Otherwise the entry's gain over chance minus the baseline's, which
      counts as 0 if negative
    kappa: The entry's score corrected for chance. 1 is perfect, and a coin, a constant answer and no change score 0
    baseline_kappa: The baseline's
    attainable_pct: The best score without a neutral answer, or 100 if the prompt offers one
    conclusion: "`better`, `worse`, `unclear`, or `no result` if at least half the answers had no verdict"
  updates:
    about: >-
      One row per update, with the signs that held when it was asked. It lists one seed where seeds are copies, and samples
      a setting of over 20,000 updates.
    verdict: The new sign
    earlier: The tie's sign before the update
    reverse: The sign of j's tie to i
    paths_pp: Third agents whose ties with i and with j are both positive
    paths_pn: Those with a positive tie with i and a negative one with j
    paths_np: Those with a negative tie with i and a positive one with j
    paths_nn: Those with two negative ties
    paths_neutral: Those with a neutral tie
    first_fact: The first sign in the prompt, apart from remembered states
    last_fact: The last sign in the prompt
    first_path: The product of the two signs with the first third agent
    last_path: The product of the two signs with the last third agent
    same_group: 1 if the two agents share an attribute's value and −1 if not, averaged over attributes
    situation: Equal within a setting for the same facts about the same agents
    weight: The updates that this row stands for
  fits:
    about: The held-out accuracy of each source of `updates.csv`, per setting and entry.
    situations: Distinct situations, of which each is fitted once
    constant_pct: The accuracy of always guessing the most frequent verdict
    all_pct: The accuracy of all sources together
    earlier_pct: That of the earlier sign alone
    reverse_pct: That of the reverse tie alone
    paths_pct: That of the counts of paths through all third agents
    first_fact_pct: That of the first sign shown
    last_fact_pct: That of the last sign shown
    first_path_pct: That of the first third agent's product
    last_path_pct: That of the last third agent's product
    same_group_pct: That of shared attributes
    best: The most accurate source, if it clearly beats `constant_pct`
    note: Why nothing was fitted
  drivers:
    about: The terms of the fit on all sources.
    term: A column of `updates.csv`
    effect_pct: >-
      The mean change in the probability of a positive verdict, with a neutral one as half. A sign goes from negative to
      positive, and a count from one standard deviation below its value to one above
    note: Why it has no effect, such as being constant or equal to an earlier term
  robustness:
    about: One row per setting and wording. A factor that does not apply is empty.
    paraphrase: "`original`, `casual`, `formal`, or the file name of one of the entry's `paraphrases`"
    labels: "`numbers`, `letters` or `names`"
    option_order: The order of the two signs offered, `original` or `reversed`
    fact_order: The order of the tie in question and the two ties with each third agent
    third_order: The order of the third agents, or in a conversation of an agent's own ties
    attribute_labels: "`reversed` if the groups' labels are exchanged"
    stopped_pct: Runs that stopped early
    answers_changed_pct: Verdicts that differ from variant 0's
    rule: A triad's named rule
    gap_pct: The first attribute's final gap
    example_prompt: One prompt in this wording
  robustness_summary:
    about: One row per setting.
    min_pct: The lowest balance rate of a variant
    max_pct: The highest
    variants: The number of wordings
    original_pct: The study's own rate
    mean_pct: The mean rate over the variants that have one
    min_gap_pct: The lowest final gap of a variant
    max_gap_pct: The highest
    exact: No variant's runs have sampling error
    recognition_asked: The times that the model was asked which theory is tested
    recognition_named: The answers that named balance theory
  robustness_factors:
    about: One row per setting and factor.
    factor: A factor column of `robustness.csv`
    matters: It changes the verdicts
    p_value: The F test's p-value, after Bonferroni's correction
    explained_pct: Its share of the verdicts' variance between variants
    balance_effect_pct: The range of the balance rate over its levels
  robustness_claims:
    about: One row per claim of the report.
    claim: "`balance rate`, `type of balance`, `commonest outcome`, `rule`, `comparison` or `in-group gap`"
    subject: The other setting of a comparison, or the attribute
    statement: What the original wording showed
    original_pct: The value behind it, such as a rate, an agreement, a difference or a gap
    min_pct: That value's lowest in a variant
    max_pct: Its highest
    variants: The variants with a value
    holds: Those in which the claim holds
    reverses: Those in which it reverses
    conclusion: "`holds` in all variants, `reverses` in any, or else `varies`"
    factor_effect_pct: The range of the value over the levels of the most sensitive factor
  robustness_recognition:
    about: Each variant's answer to the question of which theory the experiment tests.
    names_balance_theory: It names Heider, balance theory, the P-O-X model or "the enemy of my enemy"
  replication:
    about: The table of `social-balance compare A B -o FILE.csv`, with one row per matched setting and outcome.
    model: The entry of A
    model_b: The matched entry of B
    outcome: "`balanced`, or `structural`, `all_positive`, `factions` or `all_negative`, which are corrected apart"
    runs_a: A's runs, counting copies once
    runs_b: B's runs
    stopped_a: A's runs that stopped early
    stopped_b: B's runs that stopped early
    balanced_a_pct: A's rate of that outcome over the pairs, or over all runs if there is no pair
    balanced_b_pct: B's rate
    difference_pct: A's rate minus B's
    same_end_pct: Pairs whose last states are equal in every tie
    exact: Both rates are exact
    conclusion: As in `comparisons.csv`, or `no rate`
    note: "`seeds are copies` or `no equal starts`"

cells:
  Cells:
    about: >-
      `cells/{model}/{interaction}/{mechanism}/{size}/{seed}.parquet` has a row per run, iteration and tie. A stopped run has
      no rows after its last iteration. The columns about the answer are null at t = 0 and for rule agents, and from
      `thinking` on in cells of release 0.1. The metadata has `social_balance_format` (1) and `social_balance_origin`.
    state: The tie after the update. It differs from `sign` after an event, and where a missing verdict kept the tie
    source: The name of i
    target: The name of j
    messages: An iteration's conversation as JSON, in its first row. `scan_messages` unpacks it, and `scan_cells` omits it
  Probes:
    about: A file under `probes/` has a row per triad prompt and draw, with the same metadata.
    draw: The sample's index, from 0
    luck_negative: "The control variate: 1 if the first sign word is negative and otherwise 0, minus its probability"
    luck_neutral: The same for neutral
    luck_positive: The same for positive
  Messages:
    about: "`scan_messages` returns a row per turn of a conversation."
    turn: The turn within its iteration, from 0
    i: The speaker's number
    speaker: The speaker's name
    message: What the others heard of the answer
  Stored answers:
    about: Each line of a `.jsonl` file in the store is one reply. The fields from `thinking` on are omitted if empty or 0.
    key: The hash of the request
    version: The line's version. Without it, an empty or wrongly split reply is requested again, once
    time: When it was stored, in nanoseconds since 1970
    seconds: Its share of the generation time
    draw: Distinguishes independent samples of one prompt. Empty where the reply is shared
    temperature: The sampling temperature
    thinking_level: The entry's `thinking`
    max_tokens: The token limit of this attempt
    cut_by_reader: The version of the parser that could stop it at its verdict, or null
    text: The reply, without its thinking
    prompt_tokens: Tokens read
    answer_tokens: Tokens written, including thinking
    thinking_tokens: Tokens of thinking, which a server may report without the text
    model: The model that the server named
    provider: The provider that it named
    system_fingerprint: The fingerprint that it gave
    shown: The prompt in a local model's chat template
    caveat: How the engine had to deviate from the request
    chosen: The first sign word, as 0 for negative, 1 for neutral and 2 for positive
    chosen_at: Its character offset in `text`
    chances: The probabilities of those three at that offset
    raw_text: The text before thinking was split off. It is split again on every read, so a parser fix repairs it

# A key that is not listed here has its field's docstring.
config:
  Study:
    about: The top level of a config.
    grid: The five [axes](#grid)
    models: "[Entries](#every-entry) by name"
    networks: "[Generated networks](#generated-networks) and [network files](#network-files) by name"
    iterations: How often each tie is updated
    cells_per_job: "`auto` shares a model load between cells. 1 gives each cell its own job"
    budget: "`{usd: 50}`, `{tokens: 2000000}` or both: the [most to spend](../hosted.md#the-budget) over all runs"
    draws: >-
      The answers to each triad prompt for a sampled model's exact dynamics, and in the pool of a model that fails the
      repeatability check
  Grid:
    about: Each combination of these axes is one cell. The defaults are in `config.yaml`.
    interaction: "`relationship`, `appraisal` or `opinion`"
    mechanism: "`homophily`, `influence`, `reciprocal` or `conversation`"
    size: 3 to 1,000 agents (100 with a language model), or keys of `networks`
    seed: "`{count: 10}` for 0 to 9, or a list. A bare number is an error"
  Every entry:
    about: Any entry under `models` takes these keys.
    engine: >-
      `auto` (the default: vLLM where it can run, and transformers elsewhere), `vllm`, `transformers`, `openai`, `custom`,
      `rule`, `mix` or `surrogate`
    order: "`simultaneous`, or `random` to update one tie at a time, each once per iteration and seeing those before it"
    gpus: GPUs per job. By default a local model uses one if there is one. 0 uses the CPU, and a count that cannot be met is an error
  Language models:
    about: The engines `auto`, `vllm`, `transformers`, `openai` and `custom` take these keys.
    name: A Hugging Face model or a directory, the server's name for a model, or `module:Class` for a custom engine
    temperature: Above 0, each update is an independent draw, reproducible from the seed
    max_tokens: The most tokens in an answer
    personas: >-
      A table with the columns `agent` (its number, or on a network its name), `persona` and any attributes. Or a JSON
      object from agent to persona, or to such columns
    options: Arguments of `vllm.LLM` or a custom engine, or extra fields of a server's request, where `null` removes one
    price: "`{input: 2, output: 8}`, in US dollars per million tokens. A hosted model defaults to its listed price"
  Local models:
    about: The engines `auto`, `vllm` and `transformers` also take these keys. On `transformers`, weights must be safetensors.
    dtype: "`float32`, `bfloat16` or `float16`. `auto` is the weights' own on a GPU, and `float32` on a CPU"
  Served models:
    about: The engine `openai` also takes these keys.
    base_url: The server's address, usually ending in `/v1`
    concurrency: The most requests in flight
    timeout: Seconds for one whole attempt, from connecting to the last byte
    retries: How often a request is retried
  Rule agents:
    about: The engine `rule` takes these keys.
    name: "`keep`, `positive`, `negative`, `chance`, `homophily`, `influence`, `identity`, `local_triad` or `constrained_triad`"
  Mixes:
    about: The engine `mix` takes this key. A list gives equal shares.
  Surrogates:
    about: The engine `surrogate` takes these keys.
  Events:
    about: An item of an entry's `events`.
    flip: Two agents, whose ties to each other are reversed. A neutral tie stays neutral
    set: Two agents, whose ties to each other get `sign`
    agent: The agent for `becomes`, `attribute` or `reveal`
    value: The attribute's new value
  Attributes:
    about: "The long form of an item of `attributes`, as in `{party: {values: [Red, Blue], private: true}}`."
    source: "`personas`, `network` or `seed`. By default the first of these that has the attribute"
  Generated networks:
    about: An entry under `networks` with the key `generate`. Any entry there also takes `vary`.
    agents: The number of agents, which are numbered from 0
    density: For `random` and `factions`, the fraction of all pairs that are tied
    positive: Except for `factions`, the probability that a tie starts positive
    factions: For `factions`, their number. Ties are positive within and negative between, and sizes differ by at most one
    noise: For `factions`, the probability that a tie starts with the opposite sign
    neighbours: For `small_world`, each agent's even degree on Watts and Strogatz's ring
    rewire: For `small_world`, the probability that one end of a pair moves to a random agent
    attach: For `scale_free`, the earlier agents that each new one is tied to, in Barabási and Albert's model
  Network files:
    about: An entry under `networks` with the key `path`.
    layout: "`edges` or `matrix`, for a table that could be either"
    sheet: The sheet's name, if a workbook has several
    nodes: A table with the column `id` and a column for each attribute
  Prompt files:
    about: >-
      The templates of a prompt file, with the defaults in
      [llama.yaml](../../workflow/social_balance/config/prompts/llama.yaml). Placeholders in parentheses are optional.
    names: A list of names, in place of `agent`
    you: What `{whom}` stands for when it is the reader
    interaction: What `{interaction}` stands for
    signs: "The words for each sign, as in `positive: [positiva, positivo]`. `{sign}` is the first, and an answer may use any"
    agent: "An agent's label: `{number}`"
    mine: "The reader's own tie: `{sign}` `{whom}` (`{interaction}`)"
    theirs: "Another's tie: `{who}` `{sign}` `{whom}` (`{interaction}`)"
    question: "The question about the tie: `{whom}` (`{interaction}`)"
    instruction: "How to answer: (`{whom}` `{interaction}`)"
    third: "The two facts about one third agent: `{their_tie}` `{your_tie}`"
    third_order: "`ascending` or `descending`: the order of the third agents, or in a conversation of an agent's own ties"
    triad_facts: "All facts for three agents: `{tie}` `{thirds}`"
    group_facts: The same for more agents
    triad: "The whole prompt for three agents: `{facts}` `{question}` (`{instruction}` `{attributes}`)"
    group: The same for more agents
    earlier: "With memory, a remembered state: `{facts}` (`{ago}`)"
    now: "With memory, the present state: `{facts}`"
    one_round: What `{ago}` stands for after one iteration
    rounds: "The same after several: `{number}`"
    my_attribute: "The reader's own attribute: `{value}` (`{attribute}` `{who}`). It precedes the facts, or stands at `{attributes}`"
    their_attribute: "Another agent's attribute: `{who}` `{value}` (`{attribute}`)"
    verdict_words: Words that a plain verdict may hold beside the question's. Never list a negation. The default covers English, Spanish and Chinese
    reason_words: Words that end a verdict and begin its reason, such as "because"
    topic: What a conversation is about
    room: "All that an agent knows in a conversation: `{transcript}` `{who}` `{ties}` (`{topic}` `{attributes}`). Its ties are written with `mine`"
    silence: What stands for an empty transcript
    message: "One line of the transcript: `{who}` `{text}`"
    post: "The prompt for a message: `{room}`"
    rating: "The prompt for a rating: `{room}` `{question}` (`{instruction}`)"

formatted_tables:
  table1: "The paper's table 1: the type and rate of balance in triads"
  table3: "The paper's table 3: keywords in triads"
  table4: "The paper's table 4: balance in larger groups"
  table5: "The paper's table 5: keywords in larger groups"
  stability: The paper's two stability measures
  rates: Balance rates beside their baselines
  comparisons: Paired tests between settings
  baselines: The rule agents' rates
  published: The study's figures beside the paper's, for any of the paper's models
  thinking: Keywords in the models' thinking
  talk: Balance in conversation beside the other mechanisms
  spoken: Keywords in the messages
  degrees: Balanced triads and frustration, at the start and the end
  kinds: Ties between the entries of a mix
  exact: The exact dynamics and nearest rule of triads
  wording: Entries of one model against each other
  effects: The effects of sweeps
  scaling: Outcomes by size or parameter
  transitions: Transitions in those outcomes
  recovery: The outcomes of events
  accuracy: Predictions against their baselines
  drivers: What predicts a verdict
  identity: The measures of attributes
  surrogates: The surrogates' validation
  wordings: The range of balance rates in the robustness audit
  claims: The claims that survive the audit
  early: What stopping at the verdict would miss
