import smolagents
from counter import act
from smolagents import ChatMessage, Model, Tool, ToolCallingAgent

PACKAGES = ("smolagents",)
PRIVATE = smolagents.tools, "PipelineTool"


class Order(Tool):
    name = "order"
    description = "Order an item."
    inputs = {"item": {"type": "string", "description": "Its name."}}  # noqa: RUF012
    output_type = "string"

    def setup(self):
        act("setup")
        super().setup()

    def forward(self, item):
        if not item:
            raise LookupError(act("refuse"))
        return act("order")


class Scripted(Model):
    def generate(self, messages, **kwargs):
        act("think")
        return ChatMessage("assistant", '{"name": "final_answer", "arguments": {"answer": "Done."}}')


clerk = ToolCallingAgent([Order()], Scripted(), name="clerk", description="Looks up.", verbosity_level=-1)


def main():
    order = Order()
    found = [order("tea"), clerk("Tea?")]
    for args in ([""], []):
        try:
            order(*args)
        except (LookupError, TypeError) as error:
            found.append(str(error))
    return found


def things():
    return {"tool": Order(), "agent": clerk, "method": Order().__call__}
