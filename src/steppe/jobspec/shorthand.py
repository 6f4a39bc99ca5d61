"""Fields that only a submitted job has. `canonical` folds them into the stored fields."""

from steppe.jobspec.wire import Extras
from steppe.model.connect import Expose, ExposePath, Proxy
from steppe.model.gateway import GatewayBindAddress
from steppe.model.job import Job, TaskGroup
from steppe.model.policies import MigrateStrategy, ReschedulePolicy, ScalingPolicy
from steppe.model.record import Record
from steppe.model.resources import LogConfig
from steppe.model.service import CheckRestart, Service
from steppe.model.time import Duration


class _JobShorthand(Record, frozen=True, kw_only=True):
    reschedule: ReschedulePolicy
    migrate: MigrateStrategy


class _GroupShorthand(Record, frozen=True, kw_only=True):
    max_client_disconnect: Duration
    stop_after_client_disconnect: Duration
    prevent_reschedule_on_lost: bool


class _ServiceShorthand(Record, frozen=True, kw_only=True):
    check_restart: CheckRestart


class _LogsShorthand(Record, frozen=True, kw_only=True):
    enabled: bool


class _ProxyShorthand(Record, frozen=True, kw_only=True):
    expose_config: Expose


class _ExposeShorthand(Record, frozen=True, kw_only=True):
    path: tuple[ExposePath, ...]


class _BindAddressShorthand(Record, frozen=True, kw_only=True):
    name: str  # repeats its key


class _ScalingShorthand(Record, frozen=True, kw_only=True):
    namespace: str  # repeats the job's


SHORTHAND: Extras = {
    Job: _JobShorthand,
    TaskGroup: _GroupShorthand,
    Service: _ServiceShorthand,
    LogConfig: _LogsShorthand,
    Proxy: _ProxyShorthand,
    Expose: _ExposeShorthand,
    GatewayBindAddress: _BindAddressShorthand,
    ScalingPolicy: _ScalingShorthand,
}
