"""From a spec to a Graph, by expanding its blocks; and from any Graph to a Plan, by counting."""
