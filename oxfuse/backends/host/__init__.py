"""What no plan can hold: strings, and sizes that data decides. The core runs each such node as an action."""
