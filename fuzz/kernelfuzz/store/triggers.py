"""Converts a finding's triggers to and from their form in a corpus file."""

from dataclasses import replace
from typing import Annotated

import msgspec

from kernelfuzz.model.trigger.features import Aspect, Category, Value
from kernelfuzz.model.trigger.trigger import Condition, Need, Operator, Relation, Second, Tally, Trigger


class _Condition(msgspec.Struct, array_like=True, omit_defaults=True):
    feature: str
    relation: Relation
    operands: Annotated[list[Value], msgspec.Meta(max_length=256)] = []
    alias: str = ""


class _Need(msgspec.Struct, omit_defaults=True):
    about: tuple[Category, str]
    forms: list[_Condition] = []
    second: tuple[Operator, Category, str, str, str] | None = None
    passes: str = ""


class SavedTrigger(msgspec.Struct, omit_defaults=True):
    needs: list[_Need]
    any: list[str] = []
    tentative: bool = False
    partial: bool = False
    hidden_by: list[_Need] = []
    checked: tuple[int, int, int, int] | None = None


def saved_trigger(trigger: Trigger) -> SavedTrigger:
    def saved(need: Need) -> _Need:
        forms = [_Condition(form.feature, form.relation, [*form.operands], form.alias) for form in need.forms]
        second = need.forms[0].second if need.forms else None
        flat = (second.operator, *second.aspect, second.feature, second.alias) if second else None
        return _Need((need.aspect.category, need.aspect.name), forms, flat, need.passes)

    return SavedTrigger(
        [*map(saved, trigger.needs)],
        [*trigger.indifferent],
        trigger.is_tentative,
        trigger.is_partial,
        [*map(saved, trigger.hidden_by)],
        (*trigger.tally,) if trigger.tally else None,
    )


def loaded_trigger(trigger: SavedTrigger) -> Trigger:
    def loaded(need: _Need) -> Need:
        forms = [Condition(form.feature, form.relation, tuple(form.operands), form.alias) for form in need.forms]
        if forms and need.second:
            operator, category, name, feature, alias = need.second
            forms[0] = replace(forms[0], second=Second(operator, Aspect(category, name), feature, alias))
        return Need(Aspect(*need.about), tuple(forms), need.passes)

    return Trigger(
        tuple(map(loaded, trigger.needs)),
        tuple(trigger.any),
        trigger.tentative,
        trigger.partial,
        tuple(map(loaded, trigger.hidden_by)),
        Tally(*trigger.checked) if trigger.checked else None,
    )
