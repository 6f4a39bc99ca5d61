"""One template, rendered in memory from the latest answers."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.task import TaskContext
from steppe.client.integrations.template.files import TaskFiles
from steppe.client.integrations.template.sources import DataSource, open_sources
from steppe.client.policy.records import Rendered
from steppe.model.errors import Invalid, SteppeError, Unavailable
from steppe.model.time import Instant, to_instant
from steppe.templates.env_file import parse_env
from steppe.templates.renderer import Renderer
from steppe.templates.rendering import MAX_BYTES, Answers, Outcome, Question, Request

_MAX_ROUNDS = 100  # of lookups that lead to further lookups
_NAMES_SHOWN = 5


class TemplateRender:
    def __init__(
        self,
        ctx: TaskContext,
        files: TaskFiles,
        sources: Sequence[DataSource],
        renderer: Renderer,
        index: int,
    ) -> None:
        self._ctx, self._files, self._sources, self._renderer = ctx, files, sources, renderer
        self._index, self.template = index, ctx.task.templates[index]
        self._source: bytes | None = None
        self._answers: Answers | None = None  # from which `outcome` was made
        self._rounds = 0
        self._last_event = ""
        self.outcome = Outcome()

    @property
    def stored(self) -> Rendered | None:
        return self._ctx.record.templates.get(self._index)

    def store(self, rendered: Rendered) -> None:
        ctx = self._ctx
        templates = ctx.record.templates | {self._index: rendered}
        ctx.alloc.record_task(ctx.name, replace(ctx.record, templates=templates))

    def rendered(self, act_at: Instant | None = None) -> Rendered:
        """What to store once the file holds this outcome."""
        outcome = self.outcome
        return Rendered(
            data=outcome.data,
            setting=hashlib.sha256(outcome.env.encode() + (self._source or b"")).hexdigest(),
            is_final=self.template.once or not outcome.questions,
            act_at=act_at,
        )

    async def refresh(self) -> None:
        """Render again if an answer has changed, until the outcome rests on all that is known."""
        while True:
            questions = self.outcome.questions
            answers: dict[Question, object] = {}
            for source in self._sources:
                answers |= await source.answers_to(questions)
            used = self._answers
            if used is not None and all(used.get(each) == answers.get(each) for each in questions):
                if not self.outcome.unanswered:
                    self._rounds = 0
                return
            self.outcome, self._answers = await self._render(answers), answers
            if not set(self.outcome.questions) <= set(questions):
                self._rounds += 1
            if self._rounds > _MAX_ROUNDS:
                self.outcome = Outcome(error=f"its lookups go on for over {_MAX_ROUNDS} rounds")

    async def until_changed(self) -> None:
        await first(*(source.until_changed() for source in self._sources))

    async def written(self) -> bytes | None:
        return await asyncio.to_thread(self._files.written, self.template)

    async def is_newer_than_task(self) -> bool:
        started_at = self._ctx.record.state.started_at
        written_at = await asyncio.to_thread(self._files.written_at, self.template)
        return started_at is not None and written_at > to_instant(started_at)

    async def write(self) -> None:
        """Write the output. A cancelled write is finished, or it might overwrite a later one."""
        assert self.outcome.output is not None
        work = asyncio.to_thread(self._files.write, self.template, self.outcome.output)
        writing = asyncio.ensure_future(work)
        try:
            await asyncio.shield(writing)
        except SteppeError as error:
            kind = Unavailable if isinstance(error, Unavailable) else Invalid
            raise kind(self.failure(f"cannot write its destination: {error}")) from None
        finally:
            await asyncio.gather(writing, return_exceptions=True)

    def failure(self, cause: str) -> str:
        return f'Template failed: "{self.template.dest_path}": {cause}'

    def emit(self, message: str) -> None:
        """Emit a task event, unless it would repeat the last one."""
        if message and message != self._last_event:
            self._ctx.emit("Template", message)
        self._last_event = message

    def problem(self, *, with_unanswered: bool = False) -> str:
        outcome = self.outcome
        if outcome.error:
            return self.failure(outcome.error)
        if outcome.unanswered and not with_unanswered:  # then even `absent` may be due to a blank
            return self._last_event
        names = [*outcome.absent, *(f"{name} (no answer yet)" for name in outcome.unanswered)]
        more = f", and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
        return f"Missing: {', '.join(names[:_NAMES_SHOWN])}{more}" if names else ""

    async def _render(self, answers: Answers) -> Outcome:
        try:
            if self._source is None:
                self._source = await asyncio.to_thread(self._files.source, self.template)
            if len(self._source) > MAX_BYTES:
                raise Invalid(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
            outcome = await self._fill_in(self._source, answers)
        except Unavailable:
            raise
        except SteppeError as error:
            return Outcome(error=str(error))
        if self.template.envvars and outcome.output:
            try:
                await asyncio.to_thread(parse_env, outcome.output)
            except Invalid as error:
                return Outcome(error=str(error), questions=outcome.questions)
        return outcome

    async def _fill_in(self, source: bytes, answers: Answers) -> Outcome:
        template, alloc = self.template, self._ctx.alloc
        delimiters = template.left_delim or "{{", template.right_delim or "}}"
        if delimiters[0].encode() not in source:
            return Outcome(output=source)
        try:
            text = source.decode()
        except UnicodeDecodeError:
            raise Invalid("its source is not UTF-8 text") from None
        request = Request(
            source=text,
            delimiters=delimiters,
            error_on_missing_key=template.err_missing_key,
            denied=alloc.node.config.templates.function_denylist,
            namespace=alloc.desired.job.namespace,
            region=alloc.node.config.region,
            restarts_task=template.change_mode == "restart",
            env=self._files.env,
            answers=answers,
        )
        return await self._renderer.render(request, alloc.job_family)


@contextlib.contextmanager
def open_renders(
    ctx: TaskContext, files: TaskFiles, renderer: Renderer
) -> Iterator[list[TemplateRender]]:
    with contextlib.ExitStack() as stack:
        yield [
            TemplateRender(
                ctx, files, stack.enter_context(open_sources(ctx, files)), renderer, index
            )
            for index in range(len(ctx.task.templates))
        ]
