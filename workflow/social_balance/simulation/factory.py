"""Creates the simulation or probe for each work item of a study."""

from functools import cache, lru_cache

import numpy as np

from social_balance.config.attribute_values import get_attribute_values
from social_balance.config.entries.base import IDENTITY_RULE, RuleConfig
from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.grid import CONVERSATION
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Probe, Setting, WorkItem
from social_balance.networks.ties import TRIAD_SIZE, Indices, Ties, build_complete_ties
from social_balance.simulation.agents import IdentityAgent, Population, PromptedAgent, RuleAgent
from social_balance.simulation.function_agent import FunctionAgent, FunctionConfig
from social_balance.simulation.history import History, SpillFile
from social_balance.simulation.recognition import add_recognition_questions
from social_balance.simulation.surrogate.fit import SurrogateFit
from social_balance.simulation.surrogate.plan import get_fit_setting, list_fit_targets
from social_balance.simulation.surrogate.policy import SurrogateAgent
from social_balance.simulation.surrogate.samples import get_extractor
from social_balance.simulation.surrogate.task import SurrogateSimulation
from social_balance.simulation.tasks import Simulation, Task, TriadProbe
from social_balance.simulation.triad_dynamics import create_rule_agent
from social_balance.simulation.updaters import ConversationUpdater, TieUpdater


def assign_models(weights: list[int], agent_count: int) -> Indices:
    """Return each agent's model index: consecutive non-empty blocks, sized in proportion to `weights`."""
    block_ends = np.round(np.cumsum(weights) / sum(weights) * agent_count).astype(int)
    for index in range(len(weights)):
        min_end = block_ends[index - 1] + 1 if index else 1
        block_ends[index] = np.clip(block_ends[index], min_end, agent_count - (len(weights) - 1 - index))
    return np.searchsorted(block_ends, np.arange(agent_count), side="right")


class SimulationFactory:
    """Creates tasks for `study`. Cells arrive grouped by setting, so the last few populations are cached."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._get_population = lru_cache(4)(self._build_population)
        self._spill_file = SpillFile()
        self._get_fits = cache(self._create_fits)

    def _create_fits(self, setting: Setting) -> dict[str, SurrogateFit]:
        """Return the fit of each surrogate in `setting`, which all of its cells share."""

        def create_simulation(study: Study, cell: Cell) -> Simulation:
            return SimulationFactory(study).create_simulation(cell)

        targets = list_fit_targets(self.study, setting)
        return {target.model_key: SurrogateFit(target, create_simulation) for target in targets}

    def _build_population(self, setting: Setting, ties: Ties) -> Population:
        config, initializer = self.study.models[setting.model], self.study.get_initializer(setting.size)
        agents: dict[str, PromptedAgent | RuleAgent] = {}
        for model_key, member_config in self.study.get_members(setting.model).items():
            if isinstance(member_config, RuleConfig) and member_config.name == IDENTITY_RULE:
                agents[model_key] = IdentityAgent(member_config, ties)
            elif isinstance(member_config, RuleConfig):
                agents[model_key] = create_rule_agent(member_config, ties)
            elif isinstance(member_config, FunctionConfig):
                agents[model_key] = FunctionAgent(member_config.function, ties)
            elif isinstance(member_config, PromptedAgentConfig):
                agents[model_key] = PromptedAgent(model_key, member_config, setting, ties, initializer)
            elif fit := self._get_fits(get_fit_setting(self.study, setting)).get(model_key):
                agents[model_key] = SurrogateAgent(fit.get_policy, get_extractor(ties, setting.mechanism))
        model_indices = assign_models(list(config.shares.values()) or [1], ties.agent_count)
        events, is_sequential = sorted(config.events, key=lambda event: event.at), config.order == "random"
        return Population(ties, initializer.get_agent_names(), agents, model_indices, events, is_sequential)

    def create_simulation(self, cell: Cell) -> Simulation:
        """Create the simulation of `cell`, with one history per run group."""
        first_run, updaters, attributes = 0, [], get_attribute_values(self.study, cell)
        for ties, initial_states in self.study.get_initializer(cell.size).build_run_groups(cell.seed):
            population = self._get_population(cell.setting, ties)
            history = History(
                population, initial_states, self.study.iterations, cell.seed, first_run, self._spill_file, attributes
            )
            if not first_run:
                add_recognition_questions(history, cell.mechanism)
            updaters.append(ConversationUpdater(history) if cell.mechanism == CONVERSATION else TieUpdater(history))
            first_run += len(initial_states)
        fits = list(self._get_fits(get_fit_setting(self.study, cell.setting)).values())
        return SurrogateSimulation(updaters, fits) if fits else Simulation(updaters)

    def create_probe(self, probe: Probe) -> TriadProbe:
        """Create the triad probe, with the seed 0 simulation if the probe reuses that simulation's answers."""
        population = self._get_population(probe.setting, build_complete_ties(TRIAD_SIZE))
        reuses_answers = self.study.has_reusable_triad_answers(probe.model)
        simulation = self.create_simulation(Cell(*probe.setting, 0)) if reuses_answers else None
        return TriadProbe(population, self.study.get_draw_count(probe.model), simulation)

    def create_task(self, item: WorkItem) -> Task:
        """Create the triad probe or the simulation that computes `item`."""
        return self.create_probe(item) if isinstance(item, Probe) else self.create_simulation(item)
