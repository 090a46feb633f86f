"""Every number that decides what is believed, each with its reason.

`CONFIG` is frozen, and is not a setting: `hardwon load evaluate` measures these values together.
Bounds on work and on the length of texts are not here, but beside the code that they bound.
Effects are on the scale of a rate, where 0.05 is five points. docs/method.md has the formulas.
"""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class ZCutoffs:
    """How many standard errors a difference must be, where one planned test is made."""

    weak: float = 1.0
    """Enough to keep what is already held, and no more."""
    agreeing: float = 1.645
    """One-sided 5%, for a part of the data whose direction the whole has predicted."""
    clear: float = 2.0
    """Two-sided 5%."""
    strong: float = 2.5
    """About 1%, where a few parts are looked at, or the test overrules a finding."""
    sure: float = 3.0
    """About 0.1%, where the part that is compared was itself picked by a search."""


@dataclass(frozen=True)
class Shares:
    """Shares that mean the same wherever they are used."""

    negligible: float = 1 / 3
    """Less than this share of an effect counts as the effect being absent."""
    substantial: float = 0.5
    """More than this share of an effect counts as the same effect."""
    majority: float = 0.5
    """Where runs or calls disagree about a yes or a no, the majority decides."""
    most: float = 0.8
    """This share of some runs speaks for them all, and leaves room for noisy labels."""
    nearly_all: float = 0.9
    """With this share, the rest are taken for strays."""


@dataclass(frozen=True)
class Estimation:
    min_runs: int = 10
    """On each side of a comparison. With fewer, the normal approximation fails."""
    min_runs_to_retest: int = 4
    """A rule that was named beforehand needs fewer runs than a search among many."""
    min_contrast: float = 2.0
    """The variation in a treatment that must be left after adjusting: that of four pairs."""
    min_effect: float = 0.05
    """A smaller gain is not worth a place in a prompt."""
    min_step_effect: float = 0.15
    """A step that fails can be tried again, so it takes more to be worth advice."""
    max_spread: float = 0.5
    """The standard deviation of a coin, to which numeric targets are scaled."""
    winsorized_share: float = 0.01
    """This share of a numeric target is clipped at each end, so that no outlier decides."""
    min_runs_of_agent: int = 2
    """An agent with one run would only explain that run away."""
    min_runs_of_context: int = 5
    """Contexts have many rare values, and each term costs a degree of freedom."""
    max_categories: int = 8
    """A field with more distinct values is taken for a quantity, or for free text."""
    unrelated_correlation: float = 0.15
    """Rules that overlap less are adjusted for, to cut noise. The others compete in selection."""
    periods: int = 6
    """Enough to follow a trend in time, and few enough to leave like runs in each."""
    min_runs_per_period: int = 25
    """So that a young stream does not spend its runs on periods."""
    sorted_variance_share: float = 0.5
    """If periods leave less of the variance than this, the file was sorted by outcome."""
    max_error_growth: float = 2.0
    """If periods widen the error by more than this, the file was sorted by behaviour."""
    min_time_shift: float = 0.5
    """Time is adjusted for only if that moves the effect by this many standard errors."""


@dataclass(frozen=True)
class Thresholds:
    """Log e-values that a finding needs. Each count is of the tests that share `alpha`."""

    prior_effect: float = 0.3
    """The spread of true effects to which the e-value is most sensitive."""
    alpha: float = 0.05
    """The chance of a false result, for any test that the discovery budget does not cover."""
    tests_to_stay: int = 2
    """A rule stays on less evidence than it came in on, so that it does not flicker."""
    tests_to_return: int = 10
    """After a change point, which was picked from the data as if among this many."""
    tests_of_opposite: int = 50
    """The opposite of a rule, in the runs that its conditions leave out."""
    reduced_share: float = 0.5
    """Of a threshold, for a second test of something that has already cleared it."""
    candidate: float = 1.0
    """A candidate is not served, so it needs only a hint of evidence."""
    candidate_margin: float = 4.0
    """How far short of its threshold a finding may fall, and still become a candidate."""
    candidate_stay_margin: float = 6.0
    """The same for one that is already a candidate, so that it does not flicker."""
    screening_margin: float = 2.0
    """A rough estimate this close to its threshold is made again with every adjustment."""


@dataclass(frozen=True)
class Budget:
    """How the chance of a false discovery is divided. Likelier hypotheses get more of it."""

    false_discovery: float = 0.1
    """The chance that a stream in which nothing matters gets a rule at any of its jobs."""
    success: float = 0.7
    score: float = 0.1
    step_error: float = 0.12
    steps_and_metrics: float = 0.08
    """These four are the targets' shares. Success is what users act on first."""
    rare_metric: float = 0.01
    """For a metric that a held rule is about, but that is no longer among the common ones."""
    phrases_of_lessons: float = 0.02
    """Few hypotheses, which come from lessons in words once outcomes can test them."""
    registered_hypotheses: float = 0.08
    """Those of an LLM or a person, tested on runs that their author did not see."""
    new_detector: float = 0.1
    """The default for a detector's family of hypotheses."""
    trajectory: float = 0.04
    """For each detector of moments. Their strongest findings become warnings, on another budget."""


@dataclass(frozen=True)
class OutcomeFamilies:
    """Each family's share of the budget for an outcome. Simple shapes are few, and get more."""

    actions: float = 0.2
    arguments: float = 0.1
    openings: float = 0.05
    swapped_steps: float = 0.07
    fixed_steps: float = 0.03
    reactions: float = 0.12
    sequels: float = 0.03
    phrases: float = 0.08
    task_needs: float = 0.04
    costs: float = 0.5
    """The one family for a cost. An opening or an order would only count the steps left out."""


@dataclass(frozen=True)
class StepErrorFamilies:
    """The same for whether a step goes through."""

    arguments: float = 0.2
    actions: float = 0.2
    phrases: float = 0.1
    flags: float = 0.05
    preparations: float = 0.1
    reactions: float = 0.1
    sequels: float = 0.05


@dataclass(frozen=True)
class ConditionFamilies:
    """Each kind's share of the budget for conditions. An agent can best act on the first two."""

    context: float = 0.5
    results: float = 0.3
    task_words: float = 0.07
    task_ids: float = 0.06
    agents: float = 0.07


@dataclass(frozen=True)
class Candidates:
    """Which behaviours and conditions are common enough to be tested."""

    min_tasks: int = 3
    """A phrase of fewer tasks is those tasks' own data, and teaches nothing."""
    min_texts_for_phrases: int = 100
    """Among fewer results, no phrase could stand out from so many."""
    reaction_ratio: float = 2.0
    """A step that is this many times as common after an error is a reaction to it."""


@dataclass(frozen=True)
class Checks:
    intact_share: float = 0.85
    """An effect of which this share is left after adjusting for a confounder is intact."""
    threshold_if_reduced: float = 0.85
    threshold_if_intact: float = 0.6
    threshold_if_vital: float = 0.4
    """These three are the shares of its threshold that the adjusted effect must still clear."""
    vital_effect: float = 0.3
    """A run that gave up lacks steps, yet one that success needs this much is fair advice."""
    repeating_share: float = 0.15
    """With this share of runs that repeat steps, a step that is never repeated stands out."""
    once_share: float = 0.25
    """A step is taken only once if it repeats under this share of what chance would give."""
    common_error_share: float = 0.25
    """An error that precedes this share of a step's runs may be what provokes the step."""
    landmarks: tuple[float, ...] = (0.5, 0.75, 0.95)
    """Runs are compared at the steps by which these shares of the treated have been treated."""
    min_detour: float = 1.5
    """More extra steps than the step itself and the one that always goes with it."""
    min_metric_share: float = 0.1
    """A saving under this share of the usual amount is not worth advice."""
    stray_share: float = 0.02
    """If other agents have under this share of the runs, it is a fleet of one agent."""


@dataclass(frozen=True)
class StepErrors:
    hopeless_rate: float = 0.35
    """A step that goes through less often than this is worth avoiding, whatever its peers do."""
    failure_ratio: float = 2.0
    """Otherwise it must fail this many times as often as other uses of its command."""
    probing_share: float = 0.3
    """If this share of failures later pass unchanged, the step is a test, and rightly failed."""
    unusual_reply_share: float = 0.1
    """A reply that other steps seldom get is taken for a refusal."""
    usual_error_share: float = 1 / 3
    """Words must stand in this share of a step's failures to be named as its error."""
    min_switches: int = 5
    min_switch_share: float = 0.25
    """So many runs, and this share of the failures, must turn to a workaround to name it."""
    max_workaround_overlap: float = 0.2
    """What the failing steps themselves often had is no workaround."""
    max_rules_per_error: int = 2
    """Many wordings can draw one error, so the first few stand for them all."""


@dataclass(frozen=True)
class Subgroups:
    max_conditions: int = 3
    """An agent cannot follow a rule with more."""
    budget: float = 0.5
    """A needless condition only narrows true advice, so it may be false more often than a rule."""
    region_budget: float = 0.1
    """The same for where a region lies, which few runs can show."""
    min_variance_share: float = 0.35
    """Where nearly all runs fail or succeed, no effect has room to show, so none is missed."""
    min_left_out: float = 0.22
    """A large fleet has some agent or task for which true advice is idle. That is no exception."""
    fit_to_stay: float = 1.5
    """A condition stays while its rule has this much more log e-value with it than without."""
    search_margin: float = 3.0
    """A rough estimate under a condition, this close to its threshold, is made again in full."""
    task_need_share: float = 0.7
    """A phrase says which tasks need a step if this share of its tasks use the step."""
    some_tasks_share: float = 0.75
    """A step seen in under this share of the tasks that chance would give belongs to some tasks."""
    apart_share: float = 0.2
    """Two rules of one behaviour are separate lessons if they share fewer of their runs."""


@dataclass(frozen=True)
class SignFlips:
    task_shares: tuple[float, ...] = (0.05, 0.2, 0.5)
    effect_sizes: tuple[float, ...] = (0.25, 0.5)
    """These two are the prior: what share of the tasks go the other way, and by how much."""
    leaning_z: float = 0.8
    """A task that leans this far is listed on that side. The list is shown, and not tested."""
    min_wins: int = 5
    """A task must be won this often by a behaviour before it counts as needing it."""
    gathering_alpha: float = 0.001
    """The chance that harmless luck makes all of one task's successes share a rare behaviour."""
    success_bounds: tuple[float, float] = (0.2, 0.95)
    """The rate that a harmful behaviour may reach is kept within these, for a normal test."""


@dataclass(frozen=True)
class Drift:
    recent_runs: int = 300
    """What "lately" means: enough runs to see a rate to three points."""
    obeyed_share: float = 0.75
    """With this share of recent runs following a rule, too few are left to compare with."""
    min_followers: int = 40
    """With fewer runs that follow a rule, a fall among them could not show."""
    min_dissenters: int = 5
    """Fewer runs that go against a rule say nothing of whether they fell too."""
    lost_share: float = 0.6
    """A fleet that obeys a rule and loses this share of its benefit no longer gains by it."""
    false_alarm: float = 0.003
    """The chance that one job finds a change point in a rule whose effect is steady."""
    new_rule_slack: float = 0.5
    """Fewer standard errors hold a new rule back than withdraw one that is served."""
    min_spread: float = 0.45
    """A rate near 0 or 1 has little spread, but its rare events are no less common for that."""
    min_fallen_runs: int = 5
    """A shorter streak of failures is bad luck, whatever its z."""
    monitor_back_off: float = 1.5
    """The monitor's threshold grows by this after each alarm, since each alarm costs a job."""
    monitor_max_shift: float = 3.0
    """One episode counts for at most this many standard deviations."""
    topic_fall: float = 0.3
    """The monitor treats a topic's success rate as it would a lesson with this benefit."""


@dataclass(frozen=True)
class Discovery:
    """When a stream is searched for new lessons. Its other jobs only confirm what it has."""

    young_episodes: int = 1_500
    young_bytes: int = 8_000_000
    """Below both, discovery reads every episode, so a stream needs no running sums."""
    growth_when_young: float = 0.5
    """The share by which a young stream must have grown, once its lessons have settled."""
    growth_by_count: float = 4.0
    growth_by_time: float = 0.25
    """The same for a grown stream. A count comes before a timer only in a flood of episodes."""
    always_enough: int = 200_000
    """In place of the stream's size, so that a very large one is still searched now and then."""
    novel_runs: int = 20
    """A new tool or error in fewer runs could not yet be compared."""


@dataclass(frozen=True)
class Confirmation:
    """How running sums are read, and how effects too small for discovery's sample are tested."""

    min_contrast: float = 25.0
    """That of about 100 runs. With less, the interval would say little."""
    prior_effect: float = 0.05
    """The size of effect for which the interval is narrowest."""
    min_effect: float = 0.01
    """Over a million runs, the bias that adjusting leaves could reach a smaller effect."""
    false_discovery: float = 0.02
    """The chance that a stream in which nothing matters ever gets a rule from its probes."""
    max_probes: int = 32
    min_own_share: float = 0.25
    """A probe must vary this much apart from the others, or they could not be told apart."""
    visible_z: float = 6.0
    """An effect of this many of the sample's errors is left to discovery and all its checks."""
    runs_per_period: int = 50
    """Each run is compared only with its neighbours in time."""
    min_contrast_of_a_change: float = 250.0
    """That of about 1,000 runs. Discovery places a more recent change better than blocks can."""
    change_z: float = 4.5
    """The running sums are scanned at every job, so a change in them must be very clear."""


@dataclass(frozen=True)
class Trajectories:
    near_overlap: float = 0.7
    """Two calls that share this many of their words are nearly the same call."""
    request_met_share: float = 0.6
    """A word in a task is a request for a tool if most of those tasks' runs then call one."""
    verified_share: float = 0.2
    """A step that follows a change less often than this is not its usual check."""
    max_states: int = 5
    """A field with more values names a thing, and is not a state that permits an action."""
    finishing_share: float = 0.3
    """An action that ends fewer of the runs is one step among others, not the way to finish."""


@dataclass(frozen=True)
class Warnings:
    min_runs: int = 5
    """Fewer flagged runs cannot show that anything happens nearly always."""
    precision: float = 0.8
    """What "nearly always" means: at most one false alarm in five."""
    precision_to_stay: float = 0.7
    """For a warning that is held, and for any part of the evidence, so that none flickers."""
    success_ratio: float = 0.5
    """Flagged cases may go right at most this often, against others at the same point."""
    false_discovery: float = 0.02
    """The chance that a stream in which nothing matters gets a warning at any of its jobs."""
    false_step_share: float = 0.07
    false_run_share: float = 0.08
    """An agent learns to ignore a guard that flags more of its good steps, or its good runs."""
    false_alarm_cost: float = 3.0
    """In choosing between two forms of a warning, a false alarm cancels this many true ones."""
    max_assumed_precision: float = 0.95
    """Otherwise two exceptions would end a warning with a perfect record."""
    stale_runs: int = 1_000
    stale_cases: int = 3
    """With fewer cases among so many runs, nothing shows that a warning still holds."""
    max_warnings: int = 10
    """For each topic. More would not fit a prompt."""


@dataclass(frozen=True)
class Guard:
    min_risk_ratio: float = 1.5
    min_risk_gap: float = 0.25
    """A rule's flags must pick out this much more risk than is left among the unflagged."""
    step_weight: float = 0.5
    """In a lesson's gain, what all of a run's steps going through is worth, against a success."""
    metric_weight: float = 0.25
    """The same for two standard deviations of a metric."""


@dataclass(frozen=True)
class Pooling:
    whole_rows: int = 200
    """A topic sends so many episodes, and then ever fewer, so that none crowds out the rest."""
    max_rows: int = 4_000
    """Enough for twenty small topics, and few enough for a quick job."""
    max_former_citations: int = 5_000
    """Ids that topics share, such as `run-1`, are few. An id that is unique never comes back."""


@dataclass(frozen=True)
class Selection:
    max_rules: int = 25
    """For each target. More would not fit a prompt."""
    max_candidates: int = 3
    max_counterpoints: int = 3
    """Neither is advice, so a few are enough to show."""
    synonym_correlation: float = 0.9
    """Two findings that divide the runs this nearly alike are one lesson."""
    head_start: float = 1.25
    """A rule that is held gives way only to one with this many times its evidence."""


@dataclass(frozen=True)
class Writers:
    few_share: float = 1 / 3
    """Other writers with under this share of the runs cannot show an effect by themselves."""
    in_line_share: float = 0.25
    """It is then enough that their runs show this share of it."""


@dataclass(frozen=True)
class RetryBursts:
    min_length: int = 3
    """One repeat is ordinary."""
    max_pause: timedelta = timedelta(minutes=15)
    """Automatic retries follow each other sooner."""
    false_alarm: float = 0.01
    """How often a stream with no burst may lose a streak that arose by chance."""
    max_repeat_chance: float = 0.8
    """Even where nearly all runs are alike, a long enough streak is a burst."""


@dataclass(frozen=True)
class Skills:
    min_others_successes: int = 2
    """One success by another writer may be luck."""
    min_others_failures: int = 3
    """Fewer failures do not contradict a skill."""
    min_followers: int = 5
    """Fewer runs can share a procedure by chance."""
    recent_runs: int = 30
    """A skill says how its task is done now, so only the latest runs count."""
    failure_window: int = 60
    """A slow decline needs a longer window than a sudden one."""
    converged_share: float = 0.7
    """A task has converged when a clear majority of its runs agree."""
    chance_agreement: float = 0.6
    """This share of runs can agree without having converged."""
    agreement_margin: float = 0.7
    """Times the root of the count, about 1.4 standard errors above chance."""
    core_step_share: float = 0.85
    """A step that nearly all runs take is not optional."""
    min_step_coverage: float = 2 / 3
    """A procedure must account for most of the steps of its runs."""
    kind_p_value: float = 0.01
    """The Bonferroni-corrected level for tying a procedure to a kind of task."""
    base_rate_prior: float = 0.5
    """Jeffreys' prior keeps the base rate above zero."""
    retire_success_rate: float = 0.55
    """Well under the rate that admits a skill, so that skills do not flap."""
    min_successes_to_abandon: int = 10
    """Dropping a skill takes twice the runs that made it."""
    min_success_rate: float = 0.75
    """A procedure that works less often is not worth teaching."""
    failing_rate: float = 0.3
    """The success rate of a broken skill, which a fall must go at least halfway to."""
    max_assumed_success_rate: float = 0.9
    """Otherwise one failure would condemn a skill with a perfect record."""
    runs_described: int = 40
    """Arguments are read from the latest runs, so that they stay current."""
    direct_run_quantile: float = 0.25
    """The shortest runs show what the procedure costs without detours."""
    min_compared_runs: int = 3
    """A mean of fewer runs is noise."""


@dataclass(frozen=True)
class Hypotheses:
    """How the hypotheses of an LLM or a person are tested."""

    half_spent_after: int = 10
    """The first so many get half of their budget, and all later ones the other half."""
    outcome_share: float = 0.7
    """Of each one's budget, for its effect on the outcome. Its other tests get the rest."""
    futile_effect: float = 0.1
    """An LLM's hypothesis is given up once its interval rules out an effect of this size."""
    futile_effect_of_a_question: float = 0.15
    """Labels cost tokens, so a question whose first labels show less is given up."""
    min_labels: int = 40
    """With fewer, a question is neither given up nor worth starting on."""
    min_label_share: float = 0.1
    """If one answer is rarer, no budget would buy enough runs with it."""
    max_unreadable_share: float = 0.2
    """A query that fails on more of the runs, as on JSON that was cut short, is refused."""
    max_named_share: float = 0.25
    """A query names tasks if more of its matches turn on strings that only single tasks have."""
    few_tasks_share: float = 0.2
    """What more of a fleet's tasks have is a kind of task, even if those are only one or two."""
    max_wrong_share: float = 0.25
    """If more of its matches among the shown runs succeeded, the LLM is asked to repair it."""
    length_correlation: float = 0.8
    """A behaviour that divides the runs this nearly as their length does is their length."""


@dataclass(frozen=True)
class Novelty:
    """What makes an LLM investigate a stream again."""

    min_share: float = 0.05
    min_episodes: int = 3
    """A new tool, error or word that is rarer than either of these is an id or noise."""
    min_rise: float = 0.1
    """A smaller rise in failures is not worth an investigation, however certain."""


@dataclass(frozen=True)
class Reflection:
    """Which of an LLM's proposals are accepted."""

    min_link_overlap: float = 0.3
    """Memories with fewer words in common are not about the same thing."""
    min_subject_overlap: float = 0.5
    """A subject may be paraphrased, but not made up."""
    min_quote_bytes: int = 12
    """A shorter quote matches by chance."""
    min_claim_stems: int = 2
    """One content word makes no claim."""
    min_distinct_word_share: float = 0.5
    """A claim with fewer distinct words is a model stuck in a loop."""
    min_grounded_share: float = 0.5
    """A claim may paraphrase its quotes, but must mostly use their words."""
    max_repeated_input_share: float = 0.5
    """An agent that repeats a tool's words has not said them itself."""
    copied_ngram_length: int = 3
    """Shorter sequences of words recur without being copied."""
    copied_passage_length: int = 5
    """Advice may paraphrase freely, so it takes this many words in a row to be a copy."""
    min_quoted_episodes: int = 2
    """What one episode says is only an anecdote."""
    duplicate_overlap: float = 0.7
    """Texts that share this many words say the same."""
    suggested_duplicate_overlap: float = 0.3
    """Enough when the LLM or a shared quote also links the texts."""
    stem_length: int = 5
    """Words that share this prefix count as forms of one word."""


@dataclass(frozen=True)
class Topics:
    """How episodes with no topic are clustered."""

    min_group_episodes: int = 20
    """A smaller group could learn nothing alone."""
    min_group_tools: int = 3
    """Tasks with one or two tools may be one side of a choice, not a topic."""
    min_task_similarity: float = 0.1
    """Low, because splitting runs that should be compared loses lessons."""
    count_exponent: float = 0.5
    """The square root keeps a frequent tool from outweighing the others."""
    tool_name_weight: int = 2
    """Tools name a group better than words do."""


@dataclass(frozen=True)
class Visual:
    """How regions of images are clustered into concepts, by cosine similarity."""

    min_concept_members: int = 3
    """Fewer similar regions may be a coincidence."""
    member_similarity: float = 0.8
    """A region this close to a centre belongs to its concept."""
    neighbour_similarity: float = 0.85
    """Stricter, for seeding a cluster and for matching an earlier concept."""
    identical_similarity: float = 0.94
    """Halves with centres this close are one thing in two places."""
    min_split_gap: float = 5.0
    """The halves of a uniform are 3.5 deviations apart, and of a normal 2.7."""
    min_split_size: int = 10
    """A smaller half may be a few outliers."""
    correlate_z: float = 4.0
    """Each concept is tested against hundreds of candidates, in every job."""
    min_correlation: float = 0.2
    """A weaker correlation is not worth mentioning, however certain."""
    dominant_share: float = 0.6
    """A label, position or concept is "usual" only with a clear majority."""


@dataclass(frozen=True)
class Erasure:
    material_erased_share: float = 0.1
    """Past this, a memory that cannot be tested again is withdrawn."""


@dataclass(frozen=True)
class Reports:
    """What counts as a failure mode, and what a comparison or a hold-out must show."""

    min_runs: int = 2
    """What happened once, in all of a report's topics together, is an anecdote."""
    min_runs_to_store: int = 5
    min_share_to_store: float = 0.01
    """A rarer failure mode is in the report, but is not worth a memory and its examples."""
    min_variants: int = 3
    """Two templates that differ in one word may be two causes. With more, the word is a name."""
    min_fixed_words: int = 2
    """Templates that share fewer words have nothing in common."""
    min_risk_gap: float = 0.1
    """A smaller excess of failures is not worth mentioning, however certain."""
    min_odds_ratio: float = 3.0
    """A failure mode explains its failures only if it raises their odds this much."""
    limit_ratio: float = 2.0
    """A step limit shows as this many times more runs at the greatest length than just under it."""
    min_answered_share: float = 0.25
    """A lesson answers a failure mode if it is broken at that step in this share of its runs."""
    winning_z: float = 2.326
    """Equal agents get a winner 2% of the time, which leaves room for imperfect adjustment."""
    min_information: float = 2.5
    """That of five tasks that both sides have run once."""
    paired_share: float = 0.3
    """With this share of the runs on tasks that both sides have, only those tasks are compared."""
    min_part: float = 0.1
    """A behaviour that accounts for less of a difference is not named."""
    min_waste: float = 0.15
    """However long a run is, an error in it counts as wasting this share of it."""
    max_runs_for_leads: int = 500
    """With more runs, what has not become clear is too small to point at."""
    luck: float = 0.1
    """A task that failed every time is named if the topic's rate gives that less of a chance."""
    min_withheld: int = 5
    """With fewer runs in an arm, no interval can be trusted."""
    runs_per_period: int = 200
    """Arms are compared within periods, since the share that is held out can be changed."""


@dataclass(frozen=True)
class Changes:
    """How a report looks for the times at which a measure moved."""

    outcome_alpha: float = 0.003
    other_alpha: float = 0.001
    """The chance of a false change at one look. A stream is looked at again and again."""
    whole_topic: float = 0.35
    slices: float = 0.45
    pairs: float = 0.1
    tools: float = 0.1
    """These four are the shares of that chance. Broad explanations are few, and get more."""
    whole_stretch: float = 0.7
    """Of a slice's share. Its halves and quarters get the rest."""
    min_information: float = 5.0
    """About as many runs on the shorter side. A shorter streak is bad luck, whatever its z."""
    min_change: float = 0.05
    min_step_error: float = 0.02
    """A smaller move is not worth a person's time, however certain."""
    narrowing_cost: float = 4.0
    """In squared z, beside the cost of the choice. A wrong place misleads more than a broad one."""
    dense_runs_per_task: int = 16
    """With so many runs of each task, holding tasks constant costs no power."""
    burst_share: float = 0.05
    """A task whose runs all lie within this share of the stream is not seen over time."""
    concurrent_share: float = 0.3
    """Two changes are of one time if they are this share of the shorter side apart, or less."""
    min_arrival_share: float = 0.1
    """An agent or a version that gained a smaller share of the runs did not take over."""
    min_reach: int = 100
    """By so many of its slice's runs, a change's first estimate can be misplaced."""
    runs_to_retest: int = 200
    """A stored change is tested again only while so many of the runs before it are kept."""
    alarm_alpha: float = 0.01
    """The chance that a job which only confirms calls for a needless discovery."""
    runs_to_show: int = 600
    """A change this shortly before a discovery may not have shown in it."""
    runs_between_alarms: int = 100
    """With `runs_to_show`, this bounds the discoveries that one change can cost."""
    weight_if_not_worse: float = 0.25
    """Good news needs no action, so it ranks lower."""


@dataclass(frozen=True)
class MiningConfig:
    z: ZCutoffs = ZCutoffs()
    shares: Shares = Shares()
    estimation: Estimation = Estimation()
    thresholds: Thresholds = Thresholds()
    budget: Budget = Budget()
    outcome_families: OutcomeFamilies = OutcomeFamilies()
    step_error_families: StepErrorFamilies = StepErrorFamilies()
    condition_families: ConditionFamilies = ConditionFamilies()
    candidates: Candidates = Candidates()
    checks: Checks = Checks()
    step_errors: StepErrors = StepErrors()
    subgroups: Subgroups = Subgroups()
    sign_flips: SignFlips = SignFlips()
    drift: Drift = Drift()
    discovery: Discovery = Discovery()
    confirmation: Confirmation = Confirmation()
    trajectories: Trajectories = Trajectories()
    warnings: Warnings = Warnings()
    guard: Guard = Guard()
    pooling: Pooling = Pooling()
    selection: Selection = Selection()
    writers: Writers = Writers()
    retry_bursts: RetryBursts = RetryBursts()
    skills: Skills = Skills()
    hypotheses: Hypotheses = Hypotheses()
    novelty: Novelty = Novelty()
    reflection: Reflection = Reflection()
    topics: Topics = Topics()
    visual: Visual = Visual()
    erasure: Erasure = Erasure()
    reports: Reports = Reports()
    changes: Changes = Changes()


CONFIG = MiningConfig()
