"""The base class through which spaces and fits pickle as their saved state."""

lazy from workbench.serialization.models import reduce_model


class Saveable:
    """A model whose pickle names `workbench.restore_model` and no class of this package."""

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_model(self)  # type: ignore[arg-type]
