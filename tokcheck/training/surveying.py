"""Goes through a training set once, and judges each row. Memory does not grow with the set."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.errors import ReadError
from tokcheck.model.limits import MAX_ROW_CHARACTERS
from tokcheck.model.run import Run, TrainingData
from tokcheck.readers.data_files import DataFiles
from tokcheck.readers.examples import COLUMNS, ChatExample, Encoded, Shaped, shape_row
from tokcheck.readers.row_texts import UnknownRowError
from tokcheck.readers.rows import DataRow
from tokcheck.runtimes.child.jobs import batches, in_parallel
from tokcheck.runtimes.registry import resolve, with_real_engine
from tokcheck.runtimes.runtime import Model
from tokcheck.training.expectations import expectations_of
from tokcheck.training.flaws import Flaw, FlawKind
from tokcheck.training.id_flaws import IdInspector
from tokcheck.training.preparing import Prepared, Preparer
from tokcheck.training.survey import TRAINER_MAX_LENGTH, Form, Inspected, Place, Survey
from tokcheck.training.text_flaws import TextInspector
from tokcheck.training.tidying import TEMPLATE_ARGUMENTS, Tidied, Tidier

NamedRow = tuple[str, DataRow]  # with the name of its file
# Each of these may make the template fail, so mending it may also mend that.
_MAY_STOP_THE_TEMPLATE = {FlawKind.PARTS_PRINTED, FlawKind.ARGUMENTS_GARBLED, FlawKind.ROLE_UNKNOWN}


class Surveyor:
    def __init__(self, model: Model, text_field: str | None, max_length: int | None) -> None:
        self.preparer, self._text_field = Preparer(model), text_field
        self.expected = expectations_of(model, self.preparer)
        self._ids = IdInspector(model.vocab, self.expected, max_length or TRAINER_MAX_LENGTH)
        self._texts = TextInspector(self.preparer.tokenizer, self.expected)
        self._tidier = Tidier(self.expected, model.text_of(self.expected.bos), text_field is not None)

    def survey(self, rows: Sequence[NamedRow]) -> Survey:
        survey = Survey()
        for row in self.inspect(rows):
            survey.record(row)
        return survey

    def inspect(self, rows: Sequence[NamedRow], is_copy: bool = False) -> Iterator[Inspected]:
        read = [self.read(row, is_copy) for _, row in rows]
        examples = [example for it in read if not isinstance(it, Flaw) for example in it[0].examples]
        prepared = iter(self.preparer.prepare(examples))
        for (path, row), it in zip(rows, read, strict=True):
            place = Place(path, row.number)
            if isinstance(it, Flaw):
                yield Inspected(place, [(it, None)])
                continue
            shaped, tidied = it
            sides = [next(prepared) for _ in shaped.examples]
            flaws: list[tuple[Flaw, Prepared | None]] = [(flaw, None) for flaw in _flaws_of_form(shaped, tidied)]
            flaws += [(flaw, side) for side in sides for flaw in self._flaws(side)]
            lengths = [len(side.ids) for side in sides]
            yield Inspected(place, flaws, shaped.shape, form_of(tidied), lengths, _mendable(tidied, sides))

    def read(self, row: DataRow, is_copy: bool = False) -> tuple[Shaped, Tidied] | Flaw:
        """What the row holds and how it should be written, or why that is not known."""
        if row.problem:
            return Flaw(FlawKind.UNREADABLE, row.problem)
        if _rough_size(row.value) > MAX_ROW_CHARACTERS:
            return Flaw(FlawKind.PAST_OUR_LIMIT)
        # In a cleaned copy a conversation is under `messages`, whichever field the user has named.
        has_moved = (
            is_copy and isinstance(row.value, dict) and self._text_field not in row.value and "messages" in row.value
        )
        try:
            shaped = shape_row(row.value, None if has_moved else self._text_field, self.preparer.can_chat)
        except UnknownRowError as error:
            return Flaw(FlawKind.UNREADABLE, str(error))
        return shaped, self._tidier.tidy(row.value, shaped)

    def _flaws(self, it: Prepared) -> Iterable[Flaw]:
        return [Flaw(FlawKind.REJECTED, it.failure)] if it.failure else (*self._ids.flaws(it), *self._texts.flaws(it))


def form_of(tidied: Tidied) -> Form:
    fields = ["input_ids"] if "input_ids" in tidied.fields else tidied.fields
    name = " and ".join(map(quote, fields)) + (" as messages" if tidied.is_chat and fields != ["messages"] else "")
    return Form(name, isinstance(tidied.value, dict) and TEMPLATE_ARGUMENTS in tidied.value)


def _flaws_of_form(shaped: Shaped, tidied: Tidied) -> Iterator[Flaw]:
    yield from (Flaw(mend.kind, mend.advice) for mend in tidied.mends if mend.kind is FlawKind.SHAPE_REFUSED)
    yield from (Flaw(FlawKind.CELL_INVALID, name) for name in tidied.invalid)
    if not isinstance(shaped.examples[0], ChatExample | Encoded):
        yield Flaw(FlawKind.NO_CONVERSATION)


def _mendable(tidied: Tidied, sides: Sequence[Prepared]) -> set[FlawKind]:
    kinds = {mend.kind for mend in tidied.mends}
    kinds |= {FlawKind.REJECTED} if kinds & _MAY_STOP_THE_TEMPLATE else set()
    kinds |= {FlawKind.NO_ANSWER} if FlawKind.ROLE_UNKNOWN in kinds else set()
    is_answered = not tidied.is_chat and tidied.fields[:2] in (["prompt", "completion"], ["prompt", "chosen"])
    has_space_to_move = is_answered and (sides[0].prompt_text or "").endswith(" ")
    return kinds | {FlawKind.PROMPT_NOT_PREFIX} if has_space_to_move else kinds


def surveyor_in_child(artifact: Artifact, engines: Collection[str], *options: Any) -> Surveyor:
    return Surveyor(with_real_engine(resolve(artifact), engines), *options)


def files_of(data: TrainingData) -> DataFiles:
    return DataFiles(data.paths, [data.text_field] if data.text_field else COLUMNS, is_for_training=True)


def in_batches(rows: Iterable[NamedRow]) -> Iterator[list[NamedRow]]:
    return batches(rows, lambda item: _rough_size(item[1].value))


def take_survey(model: Model, surveyor: Surveyor, data: TrainingData, run: Run) -> Survey:
    """Raises `ReadError` if no row at all is understood."""
    files = files_of(data) if data.paths else None
    work = in_batches(_rows(data, files, run))
    recipe = (f"{__name__}:surveyor_in_child", model.artifact, run.engines, data.text_field, data.max_length)
    total = Survey()
    for part in map(surveyor.survey, work) if data.jobs == 1 else in_parallel(data.jobs, recipe, "survey", work):
        total.add(part)
    return finished(total, data, files)


def finished(survey: Survey, data: TrainingData, files: DataFiles | None) -> Survey:
    """Adds what only the whole set shows. Raises `ReadError` if no row at all is understood."""
    if files:
        survey.passed_over, survey.assumptions = files.passed_over, files.assumptions
        for path, cause in files.unread_files.items():
            survey.record(Inspected(Place(path, 1), [(Flaw(FlawKind.UNREADABLE, cause), None)]))
    survey.finish()
    if survey.shapes:
        return survey
    if unread := survey.found.get(FlawKind.UNREADABLE):
        cause = f"no row is understood, such as row {unread.first[0].row:,}: {unread.flaw.detail}"
        advice = "; --data-field names the field that holds the text" if "it has no " in cause else ""
        raise ReadError(unread.first[0].path, cause + advice)
    if survey.rows:
        raise ReadError(data.name, f"every row is past tokcheck's limit of {MAX_ROW_CHARACTERS:,} characters")
    passed = "".join(f"; {path} was not read: {reason}" for path, reason in list(survey.passed_over.items())[:1])
    raise ReadError(data.name, f"it holds no rows{passed}")


def _rows(data: TrainingData, files: DataFiles | None, run: Run) -> Iterator[NamedRow]:
    if files is None:
        yield from ((data.name, DataRow(number, value)) for number, value in enumerate(data.rows, 1))
        return
    with run.progress(f"checking {data.name}", files.size) as advance:
        for path, row in files:
            advance(files.position)
            yield path, row._replace(stored=None)


def _rough_size(value: Any, depth: int = 0) -> int:
    """About as many characters as the row holds."""
    if isinstance(value, str):
        return len(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if depth > 4 or (isinstance(value, list) and isinstance(next(iter(value), None), int)):
        return 4 * len(items)
    return sum(_rough_size(item, depth + 1) for item in items)
