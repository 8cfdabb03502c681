"""TensorOptions, which bundles the four keyword arguments of the factory functions."""

from numbers import Integral
from typing import Any, NoReturn, final, overload

from ctensor import _layout
from ctensor._device import Device, get_default_device
from ctensor._dtype import DType, get_default_dtype

_FIELD_TYPES: dict[str, type] = {"dtype": DType, "layout": _layout.layout, "device": Device, "requires_grad": bool}


@final
class TensorOptions:
    """Bundle a dtype, layout, device and requires_grad, to pass as the last argument of a factory or `to`.

    The object is immutable. Each field is a method: with a value it returns new options, and without one it returns the
    field's value or the current default. A factory uses its own default for an unset field.
    """

    __slots__ = ("_values",)
    _values: dict[str, Any]

    def __new__(cls, *values: Any, **fields: Any) -> "TensorOptions":
        for value in values:
            name = next((name for name, field_type in _FIELD_TYPES.items() if isinstance(value, field_type)), "device")
            if name == "device" and not isinstance(value, Device | str | Integral):
                raise TypeError(
                    f"TensorOptions(): each value must be a dtype, layout, device or bool, but got {value!r}"
                )
            if name in fields:
                raise TypeError(f"TensorOptions(): got more than one {name}: {fields[name]!r} and {value!r}")
            fields[name] = value
        if fields.get("device") is not None:
            fields["device"] = Device(fields["device"])
        for name, value in fields.items():
            if name not in _FIELD_TYPES:
                raise TypeError(f"TensorOptions(): got an unexpected keyword argument '{name}'")
            if value is not None and not isinstance(value, _FIELD_TYPES[name]):
                raise TypeError(f"TensorOptions(): {name} must be a {_FIELD_TYPES[name].__name__}, but got {value!r}")
        options = super().__new__(cls)
        object.__setattr__(options, "_values", {name: value for name, value in fields.items() if value is not None})
        return options

    def keywords(self) -> dict[str, Any]:
        """Return the fields that are set, as keyword arguments."""
        return dict(self._values)

    def _get_or_replace(self, name: str, values: tuple[Any, ...], default: Any) -> Any:
        if len(values) > 1:
            raise TypeError(f"{name}() takes one value, but got {len(values)}")
        return TensorOptions(**self._values | {name: values[0]}) if values else self._values.get(name, default)

    @overload
    def dtype(self) -> DType: ...
    @overload
    def dtype(self, dtype: DType | None, /) -> "TensorOptions": ...
    def dtype(self, *value: Any) -> Any:
        """Return the dtype, or new options with the given dtype."""
        return self._get_or_replace("dtype", value, get_default_dtype())

    @overload
    def layout(self) -> _layout.layout: ...
    @overload
    def layout(self, layout: _layout.layout | None, /) -> "TensorOptions": ...
    def layout(self, *value: Any) -> Any:
        """Return the layout, or new options with the given layout."""
        return self._get_or_replace("layout", value, _layout.strided)

    @overload
    def device(self) -> Device: ...
    @overload
    def device(self, device: Device | str | int | None, index: int = ..., /) -> "TensorOptions": ...
    def device(self, *value: Any) -> Any:
        """Return the device, or new options with the given device or device type and index."""
        return self._get_or_replace("device", (Device(*value),) if len(value) > 1 else value, get_default_device())

    @overload
    def requires_grad(self) -> bool: ...
    @overload
    def requires_grad(self, requires_grad: bool | None, /) -> "TensorOptions": ...
    def requires_grad(self, *value: Any) -> Any:
        """Return requires_grad, or new options with the given value."""
        return self._get_or_replace("requires_grad", value, False)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"TensorOptions are immutable; options.{name}(value) returns new ones")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"TensorOptions are immutable; options.{name}(None) returns new ones")

    def __eq__(self, other: object) -> bool:
        return self._values == other._values if isinstance(other, TensorOptions) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorOptions, tuple(self._values.values())

    def __repr__(self) -> str:
        fields = (
            f"{name}={getattr(self, name)()}{'' if name in self._values else ' (default)'}" for name in _FIELD_TYPES
        )
        return f"TensorOptions({', '.join(fields)})"


TensorOptions.__module__ = "ctensor"
