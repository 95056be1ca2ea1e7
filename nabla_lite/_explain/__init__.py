"""Turns a graph into what `show_graph` prints and `plot_dag` draws."""
