"""The exception classes. Each takes a plain message, which its raiser composes."""


class JAXTypeError(TypeError):
    """The base of the errors about a value that a transformation can't handle."""


class JAXIndexError(IndexError):
    """The base of the errors about an index that a transformation can't handle."""


class ConcretizationTypeError(JAXTypeError):
    """The value of a traced array was needed, but only its shape and dtype are known."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced array was used as a Python truth value, as in `if` or `while`."""


class TracerArrayConversionError(JAXTypeError):
    """A traced array was passed to something that needs a NumPy array."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced array was used where Python needs an integer, as in `range`."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced boolean mask was used as an index, so the result's shape is unknown."""


class UnexpectedTracerError(JAXTypeError):
    """A traced array was used after the transformation that made it had ended."""


class KeyReuseError(JAXTypeError):
    """A random key was consumed twice."""


class JaxprTypeError(TypeError):
    """A jaxpr is not well typed."""


class InconclusiveDimensionOperation(Exception):
    """The answer to a question about symbolic sizes depends on their values."""


class JaxRuntimeError(RuntimeError):
    """A compiled program failed while it ran."""


class TypePromotionError(ValueError):
    """Two dtypes have no implicit common type."""


# Tracebacks and pickles name the place where users import these from.
for _error in list(globals().values()):
    if isinstance(_error, type):
        _error.__module__ = "wengert.dtypes" if _error is TypePromotionError else "wengert.errors"
