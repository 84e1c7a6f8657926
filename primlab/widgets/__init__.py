"""The explorer and its panels: state and events. The pictures come from `views`."""
