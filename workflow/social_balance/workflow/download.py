"""The `download` target: fetches the weights of a study's local models, for nodes without internet."""

import logging
from pathlib import Path

from social_balance.cache.identity import ModelLockfile, resolve_revision
from social_balance.config.entries.models import LocalModelConfig
from social_balance.config.schema import Study
from social_balance.engines import hub
from social_balance.paths import Paths

logger = logging.getLogger(__name__)


def download_models(study: Study, paths: Paths) -> None:
    """Pin the revision of every local model that `study` uses, and download it to the Hugging Face cache."""
    lockfile = ModelLockfile(paths.pins, Path(study.store, "pins"), writable=True)
    configs = {name: config for model in study.grid.model for name, config in study.get_language_models(model).items()}
    for config in configs.values():
        if isinstance(config, LocalModelConfig):
            directory = hub.download_model(config.name, resolve_revision(config, lockfile), weights=True)
            logger.info("%s is in %s", config.name, directory)
