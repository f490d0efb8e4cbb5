"""The parts of one server, put together."""

from mpimr._base.errors import UsageError
from mpimr._web.config import Config
from mpimr._web.database import Database
from mpimr._web.job_catalog import load_catalog
from mpimr._web.root import Root
from mpimr._web.runs import Runs
from mpimr._web.scheduler import Scheduler
from mpimr._web.sessions import Sessions
from mpimr._web.submission import Validator
from mpimr._web.users import Users


class Site:
    def __init__(self, config: Config) -> None:
        if not config.root.is_dir():
            raise UsageError(f"--root {config.root} is not a folder")
        if config.root.is_relative_to(config.state_dir):
            raise UsageError("--state must not be the root, or a folder that holds it")
        if config.slurm and not config.ranks:
            raise UsageError("--slurm needs --ranks: the most that all jobs together may ask for")
        self.config = config
        self.catalog = load_catalog(config)
        self.root = Root(config.root, config.state_dir)
        self.database = Database(config.state_dir)
        self.users = Users(self.database)
        self.sessions = Sessions(self.database)
        self.runs = Runs(self.database, config)
        self.validator = Validator(self.root, self.catalog, config.max_ranks, self.runs.find)
        self.scheduler = Scheduler(config, self.runs, self.validator)
